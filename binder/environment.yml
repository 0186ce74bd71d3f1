# The CPU build, to fit Binder. postBuild installs the package: here `.` would mean this folder.
name: trance
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pytorch-cpu>=2.10
  - torchvision
  - timm
  - transformers
  - safetensors
  - numpy
  - scipy
  - pandas
  - pillow>=11.3
  - scikit-learn
  - scikit-image
  - matplotlib-base
  - seaborn-base
  - jupyterlab
  - ipywidgets
  - anywidget
  - papermill
  - dask-core
  - distributed
  - pooch
  - pyyaml
  - jinja2
  - tqdm
  - pip
