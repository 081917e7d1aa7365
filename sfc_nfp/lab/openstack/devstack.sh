# shellcheck shell=bash
# Runs one phase of the DevStack plug-in, with the few functions of DevStack's that it calls.
# Usage: bash devstack.sh PHASE, with DevStack's variables in the environment.
set -eo pipefail

die() {
  echo "$2" >&2
  exit 1
}

is_service_enabled() {
  local service
  for service; do
    [[ ,$ENABLED_SERVICES, != *,$service,* ]] || return 0
  done
  return 1
}

# oslo.config takes a section more than once, and an option's last value.
iniset() {
  printf '[%s]\n%s = %s\n' "$2" "$3" "$4" >>"$1"
}

neutron_service_plugin_class_add() {
  Q_SERVICE_PLUGIN_CLASSES+=${Q_SERVICE_PLUGIN_CLASSES:+,}$1
  iniset "$NEUTRON_CONF" DEFAULT service_plugins "$Q_SERVICE_PLUGIN_CLASSES"
}

plugin_agent_add_l2_agent_extension() {
  L2_AGENT_EXTENSIONS+=${L2_AGENT_EXTENSIONS:+,}$1
}

# uv takes seconds where pip takes minutes.
setup_develop() {
  local inside=$PYTHON_VENV/bin/python
  "$PYTHON" -m venv --clear "$PYTHON_VENV"
  "$inside" -m pip install --quiet --disable-pip-version-check uv
  "$PYTHON_VENV/bin/uv" pip install --quiet --python "$inside" --editable "$1[$2,openstack-lab]"
}

# shellcheck source=devstack/settings
source "$SFC_NFP_DIR/devstack/settings"
# shellcheck source=devstack/plugin.sh
source "$SFC_NFP_DIR/devstack/plugin.sh" stack "$1"
