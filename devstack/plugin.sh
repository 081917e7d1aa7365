# shellcheck shell=bash
# DevStack plug-in: networking-sfc with the nfp driver, on ML2/OVS.
# `sfc-nfp lab openstack` runs the same phases, all but those marked as needing a whole host.

function check_sfc_nfp {
    if [[ $Q_AGENT != openvswitch ]]; then
        die $LINENO "sfc-nfp needs ML2/OVS: set Q_AGENT=openvswitch, not $Q_AGENT"
    fi
    if [[ $SFC_NFP_DRIVER != nfp && $SFC_NFP_DRIVER != ovs ]]; then
        die $LINENO "SFC_NFP_DRIVER is nfp or ovs, not $SFC_NFP_DRIVER"
    fi
}

function install_sfc_nfp {
    setup_develop "$SFC_NFP_DIR" openstack,client,tempest
}

function configure_sfc_nfp_backend {
    if [[ -n $SFC_NFP_ODL_URL ]]; then
        iniset "$1" sfc_nfp backend odl
        iniset "$1" sfc_nfp odl_url "$SFC_NFP_ODL_URL"
        iniset "$1" sfc_nfp odl_password "$SFC_NFP_ODL_PASSWORD"
        iniset "$1" sfc_nfp odl_ca_file "$SFC_NFP_ODL_CA_FILE"
    fi
}

function configure_sfc_nfp_server {
    local plugin plugins=(flow_classifier sfc)
    if [[ $SFC_NFP_DRIVER == nfp ]]; then
        plugins=(nfp_flow_classifier nfp_sfc)
    fi
    for plugin in "${plugins[@]}"; do
        neutron_service_plugin_class_add "$plugin"
    done
    iniset "$NEUTRON_CONF" sfc drivers "$SFC_NFP_DRIVER"
    iniset "$NEUTRON_CONF" flowclassifier drivers "$SFC_NFP_DRIVER"
    iniset "$NEUTRON_CONF" sfc_nfp in_switch_kinds "$SFC_NFP_IN_SWITCH_KINDS"
    configure_sfc_nfp_backend "$NEUTRON_CONF"
}

function configure_sfc_nfp_agent {
    local conf=/$Q_PLUGIN_CONF_FILE extension=sfc
    if [[ $SFC_NFP_DRIVER == nfp ]]; then
        extension=nfp
    fi
    plugin_agent_add_l2_agent_extension "$extension"
    iniset "$conf" agent extensions "$L2_AGENT_EXTENSIONS"
    iniset "$conf" sfc_nfp bridge "$SFC_NFP_BRIDGE"
    iniset "$conf" sfc_nfp ovs_rundir "$SFC_NFP_OVS_RUNDIR"
    iniset "$conf" sfc_nfp state_path "$SFC_NFP_STATE_PATH"
    configure_sfc_nfp_backend "$conf"
    mkdir -p "$SFC_NFP_STATE_PATH"
}

# Needs a whole host: systemd, hugepages, GCC 16, and Debian's or Ubuntu's packages.
function install_sfc_nfp_switch {
    install_package openvswitch-switch-dpdk libdpdk-dev meson ninja-build pkg-config
    sudo update-alternatives --set ovs-vswitchd /usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk
    sudo ovs-vsctl --no-wait set Open_vSwitch . other_config:dpdk-init=true \
        "other_config:dpdk-socket-mem=$SFC_NFP_DPDK_MEMORY" \
        "other_config:pmd-cpu-mask=$SFC_NFP_PMD_CPU_MASK"
    restart_service openvswitch-switch
    sudo ovs-vsctl --may-exist add-br "$SFC_NFP_BRIDGE" \
        -- set Bridge "$SFC_NFP_BRIDGE" datapath_type=netdev fail_mode=secure
    sudo "$NEUTRON_BIN_DIR/sfc-nfp" plugin install --bridge "$SFC_NFP_BRIDGE"
    restart_service openvswitch-switch
}

if [[ $1 == stack && $2 == pre-install ]]; then
    check_sfc_nfp
elif [[ $1 == stack && $2 == install ]]; then
    # Neutron's own migration step comes later, and takes in ours and networking-sfc's.
    install_sfc_nfp
    if is_service_enabled q-agt neutron-agent && [[ $OVS_DATAPATH_TYPE == netdev ]]; then
        install_sfc_nfp_switch
    fi
elif [[ $1 == stack && $2 == post-config ]]; then
    if is_service_enabled q-svc neutron-api; then
        configure_sfc_nfp_server
    fi
    if is_service_enabled q-agt neutron-agent; then
        configure_sfc_nfp_agent
    fi
elif [[ $1 == clean ]]; then
    sudo ovs-vsctl --if-exists del-br "$SFC_NFP_BRIDGE"
fi
