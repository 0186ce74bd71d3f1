version: 2
build:
  os: ubuntu-24.04
  tools:
    python: "3.12"
  jobs:
    build:
      html:  # the sources are the whole repository, and the configuration lies below it
        - python -m sphinx -W --keep-going -c docs/site . $READTHEDOCS_OUTPUT/html
sphinx:
  configuration: docs/site/conf.py
python:
  install:
    - method: pip
      path: .
      extra_requirements: [docs]
