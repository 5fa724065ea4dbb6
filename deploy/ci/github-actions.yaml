# An example for .github/workflows/: test, build, and release only what passes the gate.
name: Release
on:
  push:
    branches: [main]
concurrency: release
permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: make test

  release:
    needs: test
    runs-on: ubuntu-latest
    environment: production
    env:
      IMAGE: ${{ vars.REGISTRY }}/trace-platform:${{ github.sha }}
      KUBECONFIG: ${{ github.workspace }}/kubeconfig
    steps:
      - uses: actions/checkout@v5
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ vars.REGISTRY_USER }}
          password: ${{ secrets.REGISTRY_PASSWORD }}
      - name: Build and push the image
        run: |
          docker build --file deploy/Dockerfile --tag "$IMAGE" .
          docker push "$IMAGE"
      - name: Run the gate, then roll out
        env:
          CLUSTER: ${{ secrets.KUBECONFIG }}
        run: |
          printf '%s' "$CLUSTER" > "$KUBECONFIG"
          deploy/kubernetes/rollout.sh "$IMAGE"
