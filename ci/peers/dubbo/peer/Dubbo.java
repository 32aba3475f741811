package peer;

import java.util.HashMap;
import java.util.Map;
import org.apache.dubbo.common.Version;
import org.apache.dubbo.config.ApplicationConfig;
import org.apache.dubbo.config.ProtocolConfig;
import org.apache.dubbo.config.ReferenceConfig;
import org.apache.dubbo.config.RegistryConfig;
import org.apache.dubbo.config.ServiceConfig;

/** Sets up providers and consumers with no registry, in the same way on every release. */
final class Dubbo {
    /** A name for 127.0.0.1, which Dubbo refuses under its usual ones. */
    static final String HOST = "peer.test";

    static final boolean IS_3 = Version.getVersion().startsWith("3.");

    private static final ApplicationConfig APPLICATION = new ApplicationConfig("java-peer");

    static {
        APPLICATION.setQosEnable(false);
    }

    private Dubbo() {}

    static ProtocolConfig protocol(int port) {
        ProtocolConfig protocol = new ProtocolConfig("dubbo", port);
        protocol.setId("port" + port);
        protocol.setHost(HOST);
        if (IS_3) {
            // This fills in the preferred serializations, as Spring would. 2.6 lacks the method.
            try {
                ProtocolConfig.class.getMethod("refresh").invoke(protocol);
            } catch (ReflectiveOperationException failure) {
                throw new AssertionError(failure);
            }
        }
        return protocol;
    }

    static <T> ServiceConfig<T> service(Class<T> type, T implementation, ProtocolConfig protocol) {
        ServiceConfig<T> service = new ServiceConfig<>();
        service.setApplication(APPLICATION);
        if (!IS_3) {
            service.setRegistry(new RegistryConfig("N/A"));
        }
        service.setProtocol(protocol);
        service.setInterface(type);
        service.setRef(implementation);
        return service;
    }

    /** A reference to the shop on each port, with parameters given as keys and values in turn. */
    static <T> ReferenceConfig<T> reference(String ports, String... parameters) {
        ReferenceConfig<T> reference = new ReferenceConfig<>();
        reference.setApplication(APPLICATION);
        reference.setInterface(Shop.class.getName());
        reference.setUrl(ports.replaceAll("\\d+", "dubbo://" + HOST + ":$0").replace(',', ';'));
        // The default, but 2.7 needs to be told when it is given several URLs.
        reference.setCluster("failover");
        reference.setTimeout(30_000);
        Map<String, String> map = new HashMap<>();
        for (int i = 0; i < parameters.length; i += 2) {
            map.put(parameters[i], parameters[i + 1]);
        }
        reference.setRetries(Integer.valueOf(map.getOrDefault("retries", "0")));
        reference.setParameters(map);
        return reference;
    }

    static Shop shop(String ports, String... parameters) {
        return Dubbo.<Shop>reference(ports, parameters).get();
    }
}
