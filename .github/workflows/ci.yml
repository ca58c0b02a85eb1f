name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The last one is `python3`. The other is for `make test-fresh`.
          python-version: |
            3.13
            3.11
      - name: Install TensorFlow Serving
        run: |
          container=$(docker create tensorflow/serving:2.21.0)
          sudo docker cp "$container:/usr/bin/tensorflow_model_server" /usr/local/bin/
          tensorflow_model_server --version
      - run: .ci/run
