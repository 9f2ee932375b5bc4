# From a clone: conda env create -f environment.yml
name: rl-workbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch=2.13
  - transformers=5.17
  - anywidget
  - datasets
  - filelock
  - ipykernel
  - ipywidgets
  - jupyterlab
  - openpyxl
  - pandas
  - papermill
  - peft
  - psutil
  - pyarrow
  - pydantic
  - rich
  - scipy
  - tqdm
  - typer
  - pip
  - pip:
      - -e .
