#!/bin/sh
# Releases an image and its settings to kubectl's current namespace, if they pass the gate.
set -eu
image=${1:?Usage: rollout.sh IMAGE}
case $image in *[!A-Za-z0-9._/:@-]*) echo "$image is not an image's name." >&2; exit 2 ;; esac

manifests=$(kubectl kustomize "$(dirname "$0")")
apply() {
    printf '%s\n' "$manifests" | sed "s|TRACE_PLATFORM_IMAGE|$image|" |
        kubectl apply --filename - --selector "trace-platform/step=$1"
}

apply prepare
kubectl delete job trace-platform-gate --ignore-not-found
apply gate
# `kubectl wait` can wait for success or for failure, but not for either.
while :; do
    state=$(kubectl get job trace-platform-gate \
        --output 'jsonpath={.status.conditions[?(@.status=="True")].type}')
    case $state in *Complete* | *Failed*) break ;; esac
    sleep 3
done
kubectl logs job/trace-platform-gate || true
case $state in *Failed*) echo "The gate failed, and nothing was released." >&2; exit 1 ;; esac

apply release
kubectl rollout status deployment/trace-platform --timeout 10m
kubectl rollout status deployment/trace-platform-dagster --timeout 10m
