#!/bin/sh
# Writes the secrets that compose.yaml needs to .env beside it. An existing file is kept.
set -euC
umask 077
cd "$(dirname "$0")"
for name in POSTGRES_PASSWORD PREFECT_PASSWORD S3_ACCESS_KEY S3_SECRET_KEY CELLFRAC_TOKEN; do
    echo "$name=$(od -An -N20 -tx1 /dev/urandom | tr -d ' \n')"
done > .env
