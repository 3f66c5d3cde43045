"""The kernel's side of the JupyterLab extension: the notebook as it is on the screen."""
