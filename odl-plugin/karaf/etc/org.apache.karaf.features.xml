<?xml version="1.0" encoding="UTF-8"?>
<featuresProcessing xmlns="http://karaf.apache.org/xmlns/features-processing/v1.0.0">
  <blacklistedFeatures>
    <!-- Each of these would open another way in. -->
    <feature>ssh</feature>
    <feature>management</feature>
    <!-- Not in the distribution. -->
    <feature>pax-web*undertow*</feature>
    <feature>pax-web*tomcat*</feature>
  </blacklistedFeatures>
  <blacklistedBundles>
    <!-- It would listen for OpenFlow on every address. The provider opens that port. -->
    <bundle>mvn:org.opendaylight.openflowplugin.openflowjava/openflowjava-blueprint-config</bundle>
  </blacklistedBundles>
</featuresProcessing>
