package org.sfcnfp.odl.openflow;

import java.util.List;
import org.opendaylight.openflowplugin.extension.api.ConverterMessageToOFJava;
import org.opendaylight.openflowplugin.extension.api.ExtensionConvertorData;
import org.opendaylight.openflowplugin.extension.api.OpenFlowPluginExtensionRegistratorProvider;
import org.opendaylight.openflowplugin.extension.api.TypeVersionKey;
import org.opendaylight.yang.gen.v1.urn.opendaylight.openflow.common.types.rev130731.ExperimenterId;
import org.opendaylight.yangtools.concepts.Registration;
import org.opendaylight.yangtools.yang.common.Uint32;
import org.osgi.service.component.annotations.Activate;
import org.osgi.service.component.annotations.Component;
import org.osgi.service.component.annotations.Deactivate;
import org.osgi.service.component.annotations.Reference;

/** Lets openflowplugin's RPC take frames. It stands apart, since openflowplugin waits for the provider's port. */
@Component(service = {})
public final class Converters {
    private final List<Registration> registrations;

    @Activate
    public Converters(@Reference final OpenFlowPluginExtensionRegistratorProvider extensions) {
        final var registrator = extensions.getExtensionConverterRegistrator();
        registrations = List.of(
            registrator.registerMessageConvertor(
                new TypeVersionKey<>(Frame.Control.class, Codecs.OF13), new Converter<>(Frame.CONTROL)),
            registrator.registerMessageConvertor(
                new TypeVersionKey<>(Frame.Add.class, Codecs.OF13), new Converter<>(Frame.ADD)));
    }

    @Deactivate
    void close() {
        registrations.forEach(Registration::close);
    }

    private record Converter<F extends Frame>(int type)
            implements ConverterMessageToOFJava<F, Frame.Encoded, ExtensionConvertorData> {
        @Override
        public Frame.Encoded convert(final F frame, final ExtensionConvertorData data) {
            return new Frame.Encoded(frame.body(data.getXid().intValue()));
        }

        @Override
        public ExperimenterId getExperimenterId() {
            return new ExperimenterId(Uint32.valueOf(Frame.ONF));
        }

        @Override
        public Uint32 getType() {
            return Uint32.valueOf(type);
        }
    }
}
