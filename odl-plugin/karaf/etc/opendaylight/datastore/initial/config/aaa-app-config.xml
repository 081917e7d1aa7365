<?xml version="1.0" encoding="UTF-8"?>
<!-- Users come from a file. The stock realm, with its default password, is not asked. -->
<shiro-configuration xmlns="urn:opendaylight:aaa:app:config">
  <main>
    <pair-key>hashed</pair-key>
    <pair-value>org.apache.shiro.authc.credential.HashedCredentialsMatcher</pair-value>
  </main>
  <main>
    <pair-key>hashed.hashAlgorithmName</pair-key>
    <pair-value>SHA-256</pair-value>
  </main>
  <main>
    <pair-key>users</pair-key>
    <pair-value>org.apache.shiro.realm.text.PropertiesRealm</pair-value>
  </main>
  <main>
    <pair-key>users.resourcePath</pair-key>
    <pair-value>file:etc/restconf-users.properties</pair-value>
  </main>
  <main>
    <pair-key>users.credentialsMatcher</pair-key>
    <pair-value>$hashed</pair-value>
  </main>
  <main>
    <pair-key>securityManager.realms</pair-key>
    <pair-value>$users</pair-value>
  </main>
  <main>
    <pair-key>invalidRequest.blockEncodedForwardSlash</pair-key>
    <pair-value>false</pair-value>
  </main>
  <main>
    <pair-key>invalidRequest.blockEncodedPeriod</pair-key>
    <pair-value>false</pair-value>
  </main>
  <urls>
    <pair-key>/**</pair-key>
    <pair-value>noSessionCreation, authcBasic, roles[admin]</pair-value>
  </urls>
</shiro-configuration>
