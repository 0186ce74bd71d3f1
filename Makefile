PYTHON ?= python3
JOBS ?= 2
DEVICE ?= cuda
BIN := .venv/bin
READY := .venv/.installed
PEERS := .venv/peers
NBVAL := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile --nbval --nbval-current-env

.PHONY: setup quick docs figures test lint lab notebooks gallery guards ledger bench scale audit-speed bench-data test-gpu bench-gpu

setup: $(READY)

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

quick: $(READY)
	$(BIN)/trance why data/monuments/reims-cathedral.webp --versus church --examples data/monuments

figures: $(READY)
	$(BIN)/trance reproduce --out figures --jobs $(JOBS)

docs: $(READY)
	$(BIN)/sphinx-build -q -W --keep-going -c docs/site -d .venv/doctrees . site

# Two workers of one thread each finish sooner than one of two. loadfile keeps a notebook's cells in one kernel.
test: $(READY)
	FULL=$(FULL) $(NBVAL) $(if $(FULL),,--smoke) notebooks tests

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lab: $(READY)
	GOMP_SPINCOUNT=2000 KMP_BLOCKTIME=0 OPENBLAS_THREAD_TIMEOUT=14 JUPYTER_CONFIG_PATH=$(CURDIR)/binder \
		$(BIN)/jupyter lab notebooks/00_start_here.ipynb --ServerApp.root_dir=.

# The ledger cites two of their tables, of which a run with ONLY may write neither.
notebooks: $(READY)
	$(BIN)/python scripts/refresh_notebooks.py $(ONLY)
	$(NBVAL) --smoke --store-expected notebooks/$(ONLY)*.ipynb
	for cited in vae_scaling face_taylor; do test ! -f figures/$$cited.csv || cp figures/$$cited.csv results/quick; done

gallery: $(READY)
	$(BIN)/python scripts/gallery.py
	$(BIN)/python -m scripts.ledger

guards: $(READY)
	$(BIN)/python scripts/check_guards.py

ledger: $(READY)
	$(BIN)/python -m scripts.ledger

# The peers get an environment of their own, which borrows torch and the library from the project's.
$(PEERS)/.installed: $(READY)
	$(BIN)/python -m venv $(PEERS)
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$($(PEERS)/bin/python -c 'import site; print(site.getsitepackages()[0])')/project.pth"
	$(PEERS)/bin/pip install --quiet --no-deps Craft-xai==0.0.3 overcomplete==0.3.0 einops 'matplotlib<3.11'
	touch $@

bench: $(PEERS)/.installed
	$(PEERS)/bin/python tests/benchmarks/speed.py $(ARGS)

scale: $(READY)
	$(BIN)/python tests/benchmarks/scale.py $(ARGS)

audit-speed: $(READY)
	$(BIN)/python tests/benchmarks/audit_speed.py $(ARGS)

bench-data: $(READY)
	$(BIN)/python tests/benchmarks/data_path.py $(ARGS)

# Nothing is downloaded. The notebooks choose CUDA by themselves, and need the weights that `make test` has cached.
test-gpu: export HF_HUB_OFFLINE = 1
test-gpu: $(READY)
	TRANCE_TEST_DEVICE=$(DEVICE) $(BIN)/pytest -q tests/test_devices.py
	@if test $(DEVICE) = cuda && $(BIN)/python -c 'import trance_lib as tl; tl.load_model("resnet18.a1_in1k")' 2>/dev/null; \
	then $(NBVAL) --smoke notebooks; \
	else echo "The notebooks were NOT run: they need CUDA, and the weights that 'make test' downloads."; fi

bench-gpu: $(READY)
	$(BIN)/python tests/benchmarks/data_path.py --device $(DEVICE) --images 4000 --workers 8 $(ARGS)
