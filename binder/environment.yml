channels:
  - conda-forge
dependencies:
  - python=3.12
  - git>=2.34
  - graphviz
  - ipykernel>=7.4 # for buttons that work while a cell runs
  - jupyterlab>=4
  - pip
