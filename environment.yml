# From the repository's root: micromamba create -f environment.yml (or conda env create)
name: trance
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pytorch>=2.10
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
  - nbval
  - pytest
  - dask-core
  - distributed
  - pooch
  - pyyaml
  - jinja2
  - tqdm
  - pip
  - pip:  # brings grad-cam, captum and cleanlab
      - --editable .
