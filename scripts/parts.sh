# shellcheck shell=bash
# Sourced by the other scripts. Installs the real servers that they use under target/parts.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
parts=$PWD/target/parts
mkdir -p "$parts/bin"
export PATH=$parts/bin:$PATH

# Installs a Debian package unless the command that follows its name succeeds.
need_package() {
    local package=$1 sudo=
    shift
    "$@" >/dev/null 2>&1 && return
    [ "$(id -u)" = 0 ] || sudo=sudo
    echo "Installing $package" >&2
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$package" >/dev/null
}

need_compiler() {
    need_package build-essential cc --version
}

# The programs of the Debian package $1 that follow. Installing it would start a service on every address, and need root.
need_unpacked() {
    local package=$1 work=$parts/apt program
    shift
    [ -x "$parts/bin/$1" ] && return
    echo "Unpacking $package" >&2
    local options=(-qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)")
    mkdir -p "$work/lists/partial" "$work/cache/archives/partial"
    (cd "$work" && { apt-get -qq download "$package" 2>/dev/null ||
        { apt-get "${options[@]}" update && apt-get "${options[@]}" download "$package"; }; })
    dpkg-deb --extract "$work/$package"_*.deb "$work/unpacked"
    for program; do
        mv "$(find "$work/unpacked" -type f -path "*bin/$program")" "$parts/bin/$program"
    done
    rm -r "$work"
}

# A folder called $1 with all the files of the Debian packages that follow, and of whatever they need that this machine
# lacks. As above, nothing is installed. Their programs need the folder's libs/ in LD_LIBRARY_PATH.
need_tree() {
    local folder=$parts/$1 work=$parts/$1/apt archive
    shift
    [ "$(cat "$folder/stamp" 2>/dev/null)" = "$*" ] && return
    echo "Unpacking $*" >&2
    rm -rf "$folder"
    mkdir -p "$work/lists/partial" "$work/cache/archives/partial" "$folder/libs"
    local options=(-qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)")
    apt-get "${options[@]}" update
    apt-get "${options[@]}" -o Debug::NoLocking=1 install --download-only --reinstall --no-install-recommends "$@" >/dev/null
    for archive in "$work"/cache/archives/*.deb; do
        dpkg-deb --extract "$archive" "$folder"
    done
    rm -r "$work"
    find "$folder" -regex '.*/lib/[^/]*-linux-[^/]*/lib[^/]*' -exec ln -srft "$folder/libs" {} +
    echo "$*" >"$folder/stamp"
}

need_nats_server() {
    need_unpacked nats-server nats-server
}

# The Python that runs the linters, the test servers and the example router. It is made again when its list changes.
need_python() {
    cmp --silent tests/parts/requirements.txt "$parts/python/stamp" && return
    need_package python3-venv python3 -c 'import ensurepip'
    echo "Installing the Python packages" >&2
    python3 -m venv --clear "$parts/python"
    "$parts/python/bin/pip" install --quiet --disable-pip-version-check -r tests/parts/requirements.txt
    cp tests/parts/requirements.txt "$parts/python/stamp"
}

# A further virtual environment called $1, with the packages that follow.
need_venv() {
    local folder=$parts/$1
    shift
    [ "$(cat "$folder/stamp" 2>/dev/null)" = "$*" ] && return
    echo "Installing $*" >&2
    python3 -m venv --clear --without-pip "$folder"
    "$parts/python/bin/pip" --python "$folder/bin/python" install --quiet --disable-pip-version-check "$@"
    echo "$*" >"$folder/stamp"
}

# One release of a Python package without what it depends on, for a PYTHONPATH.
need_release() {
    [ -d "$parts/releases/$1" ] && return
    "$parts/python/bin/pip" install --quiet --disable-pip-version-check --no-deps --target "$parts/releases/$1" "$1"
}

# A folder called $1, with the npm packages that follow.
need_node() {
    local folder=$parts/$1
    shift
    [ "$(cat "$folder/stamp" 2>/dev/null)" = "$*" ] && return
    need_package npm npm --version
    echo "Installing $*" >&2
    rm -rf "$folder"
    npm install --silent --prefix "$folder" --ignore-scripts --no-audit --no-fund "$@"
    echo "$*" >"$folder/stamp"
}

# What the status page and the Node router are checked with. Node looks for packages in ./node_modules.
need_web_tools() {
    need_package chromium chromium --version
    need_node web typescript@5.9 @types/node@20 @biomejs/biome@2.6.12 playwright-core@1.66.1 axe-core@4.14.1 \
        @nats-io/transport-node@3.4.0 @nats-io/jetstream@3.4.0 @nats-io/kv@3.4.0
    ln -sfn "$parts/web/node_modules" node_modules
}

# What the Node package's adapter is tested against.
need_ai_sdk() {
    need_node ai-sdk ai@7.1.21 @ai-sdk/mcp@2.0.108 zod@4.6.7
    ln -sfn "$parts/ai-sdk/node_modules" clients/node/test/node_modules
}

# bin/redis-server, and redis-mcp/bin/redis-mcp-server.
need_redis_mcp() {
    need_python
    need_tree redis redis-tools
    # Debian's server is this program under another name, which it reads to know what to be.
    ln -sf redis-check-rdb "$parts/redis/usr/bin/redis-server"
    if [ ! -x "$parts/bin/redis-server" ]; then
        cat >"$parts/bin/redis-server" <<'END'
#!/bin/sh
tree=$(dirname "$0")/../redis
LD_LIBRARY_PATH=$tree/libs exec "$tree/usr/bin/redis-server" "$@"
END
        chmod +x "$parts/bin/redis-server"
    fi
    need_venv redis-mcp redis-mcp-server==0.5.1 mcp==1.30.0 redis==8.2.1
}

# bin/prometheus, and prometheus-mcp/bin/prometheus-mcp-server.
need_prometheus_mcp() {
    need_python
    need_unpacked prometheus prometheus promtool
    need_venv prometheus-mcp prometheus-mcp-server==1.6.2 fastmcp==4.2.12 mcp==2.4.1
}

# excel-mcp/bin/excel-mcp-server.
need_excel_mcp() {
    need_python
    need_venv excel-mcp excel-mcp-server==2.2.2 mcp==2.4.1 openpyxl==3.1.5
}

# Prints the path of a Python 3.12, which Debian 12 lacks.
need_python_3_12() {
    local folder=$parts/python-3.12
    # It is run and not just looked for, as pyenv puts names on PATH for versions that are not in use.
    python3.12 -c 'import sys; print(sys.executable)' 2>/dev/null && return
    if [ ! -x "$folder/bin/python3.12" ]; then
        if ! command -v micromamba >/dev/null; then
            echo "Python 3.12 is needed: put python3.12 or micromamba on PATH" >&2
            return 1
        fi
        echo "Installing Python 3.12" >&2
        micromamba create --quiet --yes --root-prefix "$parts/micromamba" --prefix "$folder" \
            --override-channels --channel conda-forge python=3.12.15 >&2 || return
    fi
    echo "$folder/bin/python3.12"
}

# PostgreSQL under postgresql/, and postgres-mcp/bin/postgres-mcp.
need_postgres_mcp() {
    local folder=$parts/postgres-mcp server=postgres-mcp==0.3.0 python
    # The server asks for pglast 7.2.0, which not every index has, so what it depends on is named here instead.
    local libraries=(mcp==1.30.0 pglast==7.25 'psycopg[binary]==3.3.11' psycopg-pool==3.3.4
        attrs==26.1.0 humanize==4.17.0 instructor==1.18.0)
    if [ "$(cat "$folder/stamp" 2>/dev/null)" != "$server ${libraries[*]}" ]; then
        python=$(need_python_3_12) || return
        echo "Installing $server" >&2
        # With a pip of its own, unlike need_venv: Debian 12's does not run on Python 3.12.
        "$python" -m venv --clear "$folder"
        "$folder/bin/pip" install --quiet --disable-pip-version-check "${libraries[@]}"
        "$folder/bin/pip" install --quiet --disable-pip-version-check --no-deps "$server"
        echo "$server ${libraries[*]}" >"$folder/stamp"
    fi
    # The tools that recommend indexes need HypoPG.
    need_tree postgresql postgresql-15 postgresql-client-15 postgresql-15-hypopg
}

# gitea/bin/gitea.
need_gitea() {
    [ -x "$parts/gitea/bin/gitea" ] && return
    echo "Installing Gitea" >&2
    micromamba create --quiet --yes --root-prefix "$parts/micromamba" --prefix "$parts/gitea" \
        --override-channels --channel conda-forge gitea=1.25.5 >&2
}

# The model all-MiniLM-L6-v2 under minilm/, and embeddings/bin/python to run it with.
need_embedding_model() {
    need_python
    need_venv embeddings onnxruntime==1.32.0 tokenizers==1.0.1 huggingface_hub==2.9.0 numpy==2.4.6
    [ -f "$parts/minilm/onnx/model.onnx" ] && return
    echo "Downloading all-MiniLM-L6-v2" >&2
    "$parts/embeddings/bin/python" -c '
import sys
from huggingface_hub import hf_hub_download
for name in ["tokenizer.json", "onnx/model.onnx"]:
    hf_hub_download("Xenova/all-MiniLM-L6-v2", name, local_dir=sys.argv[1])' "$parts/minilm"
}
