"""Judge a model by its accuracy, its robustness and its disparities."""
