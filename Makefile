PYTHON ?= python3
# TensorFlow Addons needs TensorFlow 2.15, which needs Python 3.11.
ADDONS_PYTHON ?= $(PYTHON)
FRESH_PYTHON ?= python3.13
BIN := .venv/bin
RUNTIME := .venv/.runtime
DEV := .venv/.dev
ADDONS := .venv-addons/.installed
RUNTIMES := .venv-runtimes/.installed
PEERS := .venv-peers/.installed
FRESH := .venv-fresh
CUDA := .venv/.cuda
RAY := .venv/.ray
# The tests outside tests/gpu compare bits, and expect the defaults of a CPU.
ON_CPU := CUDA_VISIBLE_DEVICES=-1
# Idle BLAS threads spin, and would take the cores from the other test processes.
PYTEST := $(ON_CPU) OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses=auto --maxprocesses=4 --dist=loadfile --ignore=tests/addons
PIP := -m pip install --quiet --disable-pip-version-check
PINNED := $(PIP) --constraint=constraints.txt

.PHONY: demo test test-thorough test-slow test-gpu test-cluster test-addons test-runtimes test-fresh constraints lint docs bench bench-peers wheel

demo: $(RUNTIME)
	@test -f runs/sample/manifest.json || $(BIN)/python tools/make_tfrecords.py --input=sample --output=runs/sample
	@$(BIN)/kerastrain train --recipe=quickstart --data=runs/sample --run_dir=runs/demo
	@printf '\nNext, with one folder of photos for each class:\n  . .venv/bin/activate\n  kerastrain train --data=PHOTOS --run_dir=runs/photos\n'

test: $(DEV)
	$(PYTEST) -m "not thorough" $(ARGS)

test-thorough: $(DEV)
	$(PYTEST) -m thorough $(ARGS)

test-slow: $(DEV)
	$(ON_CPU) KERASTRAIN_TEST_SLOW=1 $(BIN)/pytest -m slow $(ARGS)

# NVIDIA's libraries take several GB, so they are installed only beside a real driver.
test-gpu: $(DEV) $(if $(shell command -v nvidia-smi),$(CUDA))
	$(BIN)/pytest --quiet tests/gpu $(ARGS)

# Two Ray nodes in network namespaces. It needs Linux's unshare, nsenter and ip.
test-cluster: $(RAY)
	$(ON_CPU) $(BIN)/pytest --quiet tests/cluster $(ARGS)

test-addons: $(DEV) $(ADDONS)
	KERASTRAIN_ADDONS_PYTHON=$(CURDIR)/.venv-addons/bin/python $(BIN)/pytest --quiet tests/addons

# Exports in MediaPipe and in a browser. It needs npm, Chromium and Linux's unshare, and installs 700 MB.
test-runtimes: $(DEV) $(RUNTIMES)
	$(ON_CPU) KERASTRAIN_MEDIAPIPE_PYTHON=$(CURDIR)/.venv-runtimes/bin/python KERASTRAIN_NODE_MODULES=$(CURDIR)/.venv-runtimes/node_modules \
	  $(BIN)/pytest --quiet tests/serving/test_mediapipe.py tests/serving/test_browser_example.py

# What a user gets today: the plain package with the newest libraries, run outside the checkout.
test-fresh:
	rm -rf build $(FRESH)
	$(FRESH_PYTHON) -m venv $(FRESH)
	$(FRESH)/bin/python $(PIP) --no-compile .
	find kerastrain -type f ! -name '*.pyc' | (cd $(FRESH)/lib/*/site-packages && xargs ls >/dev/null)
	cd $(FRESH) && $(ON_CPU) KERASTRAIN_CACHE=$$PWD/cache bin/kerastrain train --recipe=quickstart --epochs=1 --run_dir=run
	test -f $(FRESH)/run/export/1/saved_model.pb

constraints:
	rm -rf build $(FRESH)
	$(PYTHON) -m venv $(FRESH)
	$(FRESH)/bin/python $(PIP) --no-compile '.[dev]'
	{ echo '# The versions that the tests pass with. `make constraints` writes this file.'; \
	  $(FRESH)/bin/python -m pip freeze --exclude=kerastrain; } > constraints.txt

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(RUNTIME)
	$(BIN)/python -c 'from kerastrain.cli.help import markdown; print(markdown(), end="")' > docs/flags.md

bench: $(DEV)
	@$(BIN)/python tools/benchmark.py $(ARGS)

bench-peers: $(PEERS)

# setuptools would pack whatever an earlier build left.
wheel: $(RUNTIME)
	rm -rf build
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir=dist .

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(RUNTIME): setup.cfg constraints.txt | $(BIN)/python
	@echo "Installing kerastrain into .venv; the first time takes a few minutes."
	@$(BIN)/python $(PINNED) -e .
	@touch $@

$(DEV): setup.cfg constraints.txt | $(BIN)/python
	$(BIN)/python $(PINNED) -e '.[dev]'
	@touch $(RUNTIME) $@

$(CUDA): $(DEV)
	$(BIN)/python $(PINNED) -e '.[gpu]'
	@touch $@

$(RAY): $(DEV)
	$(BIN)/python $(PINNED) -e '.[ray]'
	@touch $@

$(ADDONS): tests/addons/requirements.txt
	$(ADDONS_PYTHON) -m venv .venv-addons
	.venv-addons/bin/python $(PIP) -r $<
	@touch $@

$(RUNTIMES):
	$(PYTHON) -m venv .venv-runtimes
	.venv-runtimes/bin/python $(PIP) mediapipe==1.5.0
	npm install --silent --ignore-scripts --prefix .venv-runtimes onnxruntime-web@1.30.0
	@touch $@

$(PEERS): benchmarks/requirements-peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python $(PIP) -r $<
	.venv-peers/bin/python -m pip uninstall --quiet --yes openvino-telemetry
	@touch $@
