# shellcheck shell=bash disable=SC2034,SC2154
# What the scripts for the real node share. It is sourced after programs.sh.

KEDA_VERSION=2.20.2
GATEWAY_API_VERSION=1.5.1
TRAEFIK_IMAGE=traefik:v3.7.1
# The upgrade test starts from this commit, which is release 0.1.0.
LAST_RELEASE=43f1eb8

# Prints the absolute path of the file $1. If that is empty, it downloads the path $2 from GitHub once, and prints where it is.
manifest() {
  local file=$cache/manifests/${2//\//-}
  if [[ -n $1 ]]; then
    realpath --canonicalize-existing "$1"
    return
  fi
  if [[ ! -s $file ]]; then
    curl --fail --silent --show-error --location --retry 3 --create-dirs --output "$file.part" "https://github.com/$2" ||
      die "cannot download $2. Name copies in KEDA_MANIFEST and GATEWAY_API_MANIFEST."
    mv "$file.part" "$file"
  fi
  echo "$file"
}

# Runs a command again and again until it succeeds, for two minutes at most.
eventually() {
  local deadline=$((SECONDS + 120)) output
  until output=$("$@" 2>&1); do
    ((SECONDS < deadline)) || die "gave up waiting for $*: $output"
    sleep 0.2
  done
}
