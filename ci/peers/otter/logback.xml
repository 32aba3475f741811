<!-- Otter logs every exception that the peer is meant to throw. -->
<configuration>
  <root level="OFF"/>
</configuration>
