# The defaults: the linear fit, and a short self-training where the model and the site allow it.
