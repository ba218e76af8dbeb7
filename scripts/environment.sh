# Sourced by the other scripts. `environment NAME [EXTRAS [PACKAGE...]]` makes and activates .venv-NAME, with the project
# installed. PYTHON chooses the interpreter, and TORCH the build of torch, such as TORCH=torch==2.14.1.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

environment() {
    local folder="$root/.venv-$1" wanted
    wanted="$(cksum <"$root/pyproject.toml") $root ${TORCH:-}${3:+ ${*:3}}"
    if [ "$(cat "$folder/installed" 2>/dev/null)" != "$wanted" ]; then
        echo "Installing into $folder. The first time, this takes a few minutes." >&2
        "${PYTHON:-python3}" -m venv "$folder"
        "$folder/bin/pip" install --quiet "${TORCH:-torch}" --editable "$root${2:+[$2]}" "${@:3}"
        echo "$wanted" >"$folder/installed"
    fi
    export PATH="$folder/bin:$PATH"
}

# `lerobot_environment [EXTRAS [PACKAGE...]]` does the same for .venv-lerobot, with the command of docs/policy.md.
# LeRobot needs Python 3.12, which uv finds or fetches, and a newer pyarrow than pypaimon asks for.
lerobot_environment() {
    local folder="$root/.venv-lerobot" uv="$root/.venv-uv/bin/uv"
    if [ ! -x "$uv" ]; then
        python3 -m venv "$root/.venv-uv"
        "$root/.venv-uv/bin/pip" install --quiet uv
    fi
    if [ ! -d "$folder" ]; then
        echo "Installing into $folder. The first time, this takes a few minutes." >&2
        # pyenv hides every version but the chosen one.
        PYENV_VERSION=3.12 "$uv" venv --quiet --python "${PYTHON:-3.12}" "$folder"
    fi
    "$uv" pip install --quiet --python "$folder" --override <(echo "pyarrow>=21") \
        --editable "$root[${1:-video}]" "lerobot[training,diffusion]>=0.7.1,<0.8" "${TORCH:-torch}" "${@:2}"
    unset PYTHONDONTWRITEBYTECODE # uv compiles nothing, so each start would compile torch again
    export PATH="$folder/bin:$PATH"
}
