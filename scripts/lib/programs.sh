# shellcheck shell=bash
# Finds the programs that the tests run, and fetches those that are missing into a cache.

KUBERNETES_VERSION=1.34.3
ETCD_VERSION=3.6.5
PROMETHEUS_VERSION=3.5.0
HELM_VERSION=4.2.0
ACTIONLINT_VERSION=1.7.12

cache=${ROUSE_TOOLS_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/rouse}
# `ip` and `nginx` are often outside a user's PATH.
PATH=$PATH:/usr/sbin:/sbin:$cache/bin

die() {
  echo "error: $*" >&2
  exit 1
}

has() {
  command -v "$1" >/dev/null
}

# The conda-forge package of each program.
package_of() {
  case $1 in
    kube-apiserver | kube-controller-manager | kube-scheduler | kubelet | kube-proxy) echo "kubernetes-server=${KUBERNETES_VERSION%.*}" ;;
    kubectl) echo "kubernetes-client=${KUBERNETES_VERSION%.*}" ;;
    helm) echo kubernetes-helm ;;
    helm3) echo kubernetes-helm=3 ;;
    postgres) echo postgresql ;;
    llama-server) echo 'llama.cpp=*=cpu*' ;;
    llvm-profdata) echo "llvm-tools=$(rustc -vV | sed -n 's/^LLVM version: \([0-9]*\).*/\1/p')" ;;
    *) echo "$1" ;;
  esac
}

from_conda() {
  local program=$1 installer package prefix
  installer=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  package=$(package_of "$program")
  prefix=$cache/conda/${package%%=*}
  # Helm 3 is installed beside Helm 4, whose name it has.
  if [[ $program == helm3 ]]; then
    prefix=${prefix}3
    program=helm
  fi
  mkdir -p "$cache/bin"
  if [[ ! -x $prefix/bin/$program ]]; then
    rm -rf "$prefix"
    "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$package" >&2 || return 1
  fi
  # nginx's entry in bin/ is a wrapper that does not work through a link.
  [[ -x $prefix/sbin/$program ]] && prefix=$prefix/sbin || prefix=$prefix/bin
  [[ -x $prefix/$program ]] && ln -sf "$prefix/$program" "$cache/bin/$1"
}

# Downloads $1 to $3, and checks it against the maker's checksum file $2.
download() {
  local url=$1 sums=$2 file=$3 expected
  curl --fail --silent --show-error --location --retry 3 --output "$file" "$url" || return 1
  # The file holds either one bare checksum or a line for each name.
  expected=$(curl --fail --silent --show-error --location --retry 3 "$sums" |
    awk -v name="${url##*/}" 'NF == 1 || $2 == name { print $1 }')
  if [[ $(sha256sum <"$file") != "$expected  -" ]]; then
    rm -f "$file"
    die "$url does not match the checksum in $sums"
  fi
}

from_release() {
  local program=$1 arch base name sums member file=$cache/download
  case $(uname -m) in
    x86_64) arch=amd64 ;;
    aarch64) arch=arm64 ;;
    *) return 1 ;;
  esac
  case $program in
    kube*)
      base=https://dl.k8s.io/release/v$KUBERNETES_VERSION/bin/linux/$arch/$program
      download "$base" "$base.sha256" "$file" && install "$file" "$cache/bin/$program" && rm "$file"
      return
      ;;
    etcd)
      base=https://github.com/etcd-io/etcd/releases/download/v$ETCD_VERSION
      name=etcd-v$ETCD_VERSION-linux-$arch sums=SHA256SUMS
      member=$name/etcd
      ;;
    prometheus)
      base=https://github.com/prometheus/prometheus/releases/download/v$PROMETHEUS_VERSION
      name=prometheus-$PROMETHEUS_VERSION.linux-$arch sums=sha256sums.txt
      member=$name/prometheus
      ;;
    helm)
      base=https://get.helm.sh name=helm-v$HELM_VERSION-linux-$arch
      sums=$name.tar.gz.sha256sum member=linux-$arch/helm
      ;;
    actionlint)
      base=https://github.com/rhysd/actionlint/releases/download/v$ACTIONLINT_VERSION
      name=actionlint_${ACTIONLINT_VERSION}_linux_$arch sums=actionlint_${ACTIONLINT_VERSION}_checksums.txt
      member=actionlint
      ;;
    *) return 1 ;;
  esac
  download "$base/$name.tar.gz" "$base/$sums" "$file" &&
    tar --extract --gzip --no-same-owner --file "$file" --directory "$cache/bin" --transform 's|.*/||' "$member" &&
    rm "$file"
}

# The Debian package of each program that comes from the system.
debian_package_of() {
  case $1 in
    chromedriver) echo chromium-driver ;;
    h2load) echo nghttp2-client ;;
    ip) echo iproute2 ;;
    nginx) echo nginx-light ;;
    unshare | nsenter | prlimit | setpriv | taskset) echo util-linux ;;
    conntrack | curl | git | haproxy | iptables | mount | openssl | shellcheck | wrk) echo "$1" ;;
    *) return 1 ;;
  esac
}

from_apt() {
  local package as_root=()
  package=$(debian_package_of "$1") && has apt-get || return 1
  if [[ $(id -u) != 0 ]]; then
    has sudo || return 1
    as_root=(sudo)
  fi
  echo "installing the package $package, for $1" >&2
  if [[ -z ${apt_is_updated:-} ]]; then
    "${as_root[@]}" apt-get update -qq >&2 || return 1
    apt_is_updated=1
  fi
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$package" >&2
}

# From the PATH, else from the system's package manager.
require() {
  local program
  for program in "$@"; do
    has "$program" || from_apt "$program" || die "$program is missing. Install it with your package manager."
  done
}

# From the PATH, else from conda-forge, else from the makers' own releases, else from the system's package manager.
provide() {
  local program
  mkdir -p "$cache/bin"
  for program in "$@"; do
    has "$program" && continue
    echo "fetching $program into $cache" >&2
    from_conda "$program" || from_release "$program" || from_apt "$program" ||
      die "cannot get $program. Put it on the PATH, or install micromamba."
  done
}
