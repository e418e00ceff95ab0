# The name that `federate` gives its recipe for a trained start. For `train` that is `accurate`.
recipe: accurate
