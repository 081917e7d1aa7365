package org.sfcnfp.odl;

import com.google.gson.JsonObject;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.opendaylight.mdsal.binding.api.RpcService;
import org.opendaylight.mdsal.common.api.LogicalDatastoreType;
import org.opendaylight.mdsal.dom.api.DOMDataBroker;
import org.opendaylight.mdsal.dom.api.DOMDataTreeIdentifier;
import org.opendaylight.mdsal.dom.api.DOMNotificationPublishService;
import org.opendaylight.mdsal.dom.api.DOMRpcProviderService;
import org.opendaylight.mdsal.dom.api.DOMSchemaService;
import org.opendaylight.openflowjava.protocol.spi.connection.SwitchConnectionProvider;
import org.opendaylight.openflowjava.protocol.spi.connection.SwitchConnectionProviderFactory;
import org.opendaylight.openflowplugin.api.openflow.mastership.MastershipChangeServiceManager;
import org.opendaylight.yang.gen.v1.urn.ietf.params.xml.ns.yang.ietf.inet.types.rev130715.IetfInetUtil;
import org.opendaylight.yang.gen.v1.urn.opendaylight.openflow.config.rev140630.KeystoreType;
import org.opendaylight.yang.gen.v1.urn.opendaylight.openflow.config.rev140630.PathType;
import org.opendaylight.yang.gen.v1.urn.opendaylight.openflow.config.rev140630.TransportProtocol;
import org.opendaylight.yang.gen.v1.urn.opendaylight.params.xml.ns.yang.openflow._switch.connection.config.rev160506.SwitchConnectionConfig;
import org.opendaylight.yang.gen.v1.urn.opendaylight.params.xml.ns.yang.openflow._switch.connection.config.rev160506.SwitchConnectionConfigBuilder;
import org.opendaylight.yang.gen.v1.urn.opendaylight.params.xml.ns.yang.openflow._switch.connection.config.rev160506._switch.connection.config.TlsBuilder;
import org.opendaylight.yangtools.concepts.Registration;
import org.opendaylight.yangtools.yang.common.Uint16;
import org.opendaylight.yangtools.yang.common.Uint32;
import org.osgi.framework.BundleContext;
import org.osgi.framework.FrameworkUtil;
import org.osgi.service.component.annotations.Activate;
import org.osgi.service.component.annotations.Component;
import org.osgi.service.component.annotations.ConfigurationPolicy;
import org.osgi.service.component.annotations.Deactivate;
import org.osgi.service.component.annotations.Reference;
import org.osgi.service.condition.Condition;
import org.sfcnfp.odl.openflow.Courier;

/**
 * Puts the parts together. It opens the OpenFlow port itself, so that no switch connects before
 * its answers can be read, and no password of a key store is in the datastore.
 */
@Component(service = {}, configurationPid = "org.sfcnfp.odl", configurationPolicy = ConfigurationPolicy.REQUIRE)
public final class Provider {
    /** In etc/org.sfcnfp.odl.cfg. */
    public @interface Settings {
        /** The interpreter that has sfc-nfp. */
        String python() default "python3";

        String address() default "127.0.0.1";

        int port() default 6653;

        /** In PKCS #12. With it, switches must use TLS, and show a certificate that is trusted. */
        String keystore() default "";

        String truststore() default "";

        String password() default "";
    }

    private final List<Registration> parts = new ArrayList<>();

    @Activate
    public Provider(@Reference final DOMDataBroker broker, @Reference final DOMSchemaService schemas,
            @Reference final DOMRpcProviderService rpcProviders, @Reference final RpcService rpcs,
            @Reference final DOMNotificationPublishService notifications,
            @Reference final MastershipChangeServiceManager mastership,
            @Reference final SwitchConnectionProviderFactory listeners,
            final BundleContext context, final Settings settings) {
        final var json = new Json(schemas::getGlobalContext);
        final var command = List.of(settings.python(), "-P", "-m", "sfc_nfp.odl.planner");
        // Two, so that a long plan holds up no write.
        final var checker = new Planner(command);
        final var planner = new Planner(command);
        final var ledger = new Ledger(new Display(broker, notifications, json));
        final var listener = listeners.newInstance(connection(settings));
        final var courier = new Courier(rpcs, listener);
        final var openflow = new JsonObject();
        openflow.addProperty("openflow_port", settings.port());
        openflow.addProperty("openflow_tls", !settings.keystore().isEmpty());
        final var served = new Rpcs(json, ledger, planner, courier, openflow);
        parts.addAll(List.of(checker::close, planner::close, ledger::close, served::close));

        final var checks = new Checks(chain -> checker.ask("check", chain, new JsonObject()));
        final var admission = new Admission(json, checks, ledger);
        final var chains = DOMDataTreeIdentifier.of(LogicalDatastoreType.CONFIGURATION, Model.ROOT);
        parts.add(broker.extension(DOMDataBroker.CommitCohortExtension.class).registerCommitCohort(chains, admission));
        parts.add(broker.extension(DOMDataBroker.DataTreeChangeExtension.class)
            .registerTreeChangeListener(chains, admission));
        parts.add(mastership.register(ledger));
        parts.add(rpcProviders.registerRpcImplementations(served.implementations()));
        parts.add(context.registerService(SwitchConnectionProvider.class, listener, null)::unregister);
        // RESTCONF waits for this, so that no chain is stored unchecked.
        parts.add(context.registerService(Condition.class, Condition.INSTANCE,
            FrameworkUtil.asDictionary(Map.of(Condition.CONDITION_ID, "sfc-nfp")))::unregister);
    }

    @Deactivate
    void close() {
        parts.reversed().forEach(Registration::close);
    }

    private static SwitchConnectionConfig connection(final Settings settings) {
        final var connection = new SwitchConnectionConfigBuilder()
            .setInstanceName("sfc-nfp")
            .setAddress(IetfInetUtil.ipAddressFor(settings.address()))
            .setPort(Uint16.valueOf(settings.port()))
            .setTransportProtocol(TransportProtocol.TCP)
            .setChannelOutboundQueueSize(Uint16.valueOf(1024))
            .setSwitchIdleTimeout(Uint32.valueOf(15_000))
            .setUseBarrier(true)
            .setGroupAddModEnabled(false);
        if (!settings.keystore().isEmpty()) {
            connection.setTransportProtocol(TransportProtocol.TLS).setTls(new TlsBuilder()
                .setKeystore(settings.keystore())
                .setKeystoreType(KeystoreType.PKCS12)
                .setKeystorePathType(PathType.PATH)
                .setKeystorePassword(settings.password())
                .setCertificatePassword(settings.password())
                .setTruststore(settings.truststore())
                .setTruststoreType(KeystoreType.PKCS12)
                .setTruststorePathType(PathType.PATH)
                .setTruststorePassword(settings.password())
                .build());
        }
        return connection.build();
    }
}
