PYTHON ?= python3
BIN := .venv/bin
CUDA_BIN := .venv-cuda/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-full cuda gpu lint bench dropin learning returns families study docs

demo: .venv/.base
	$(BIN)/agilerl train configs/cartpole.yaml

test: .venv/.dev
	$(BIN)/pytest -n 2 -m "not full"

test-full: .venv/.all
	$(BIN)/pytest -n 2 -m full

cuda: .venv-cuda/.dev
	@$(CUDA_BIN)/python -c "import torch; torch.cuda.is_available() or exit(f'torch {torch.__version__} finds no GPU. Delete .venv-cuda, and set PYTHON to one whose torch does.')"
	$(CUDA_BIN)/python -m pytest -m cuda
	$(CUDA_BIN)/python -m benchmarking.gpu $(ARGS)

gpu:
	@nvidia-smi -L || { echo "make cuda needs an NVIDIA GPU, and nvidia-smi finds none." >&2; exit 1; }

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.all
	$(BIN)/python -m benchmarking.speed $(ARGS)

dropin: .venv/.all
	$(BIN)/python -m benchmarking.dropin $(ARGS)

learning: .venv/.all
	$(BIN)/python -m benchmarking.learning $(ARGS)

returns: .venv/.all
	$(BIN)/python -m benchmarking.returns $(ARGS)

families: .venv/.all
	$(BIN)/python -m benchmarking.families $(ARGS)

study: .venv/.all
	$(BIN)/python -m benchmarking.search $(ARGS)

docs: .venv/.dev
	$(BIN)/mkdocs build --strict

.venv/.base: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/.dev: .venv/.base
	$(INSTALL) --editable ".[dev]"
	touch $@

.venv/.all: .venv/.dev
	$(INSTALL) --editable ".[all]"
	touch $@

# It borrows $(PYTHON)'s torch if that sees the GPU, so torch's pin is left out.
.venv-cuda/.dev: pyproject.toml constraints.txt | gpu
	test -x $(CUDA_BIN)/python || $(PYTHON) -m venv .venv-cuda
	echo '*' > .venv-cuda/.gitignore
	$(PYTHON) -c "import torch; torch.cuda.is_available() and print(torch.__path__[0] + '/..')" 2>/dev/null \
		> "$$($(CUDA_BIN)/python -c 'import site; print(site.getsitepackages()[0])')/cuda_torch.pth" || true
	grep -v '^torch==' constraints.txt > .venv-cuda/constraints.txt
	$(CUDA_BIN)/python -m pip install --quiet --constraint .venv-cuda/constraints.txt --editable ".[dev]"
	touch $@
