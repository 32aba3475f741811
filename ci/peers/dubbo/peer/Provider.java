package peer;

import java.io.IOException;
import org.apache.dubbo.config.ProtocolConfig;
import org.apache.dubbo.config.ServiceConfig;

/** Provides the shop on four ports from the given one, and shuts down when its input ends. */
public final class Provider {
    public static void main(String[] arguments) throws IOException {
        int port = Integer.parseInt(arguments[0]);
        Shop shop = new JavaShop();

        ProtocolConfig main = Dubbo.protocol(port);
        main.setPayload(1 << 20);
        Dubbo.service(Shop.class, shop, main).export();
        ServiceConfig<Shop> guarded = Dubbo.service(Shop.class, shop, main);
        guarded.setGroup("staff");
        guarded.setVersion("2.1");
        guarded.setToken("sesame");
        guarded.export();

        ProtocolConfig narrow = Dubbo.protocol(port + 1);
        narrow.setThreads(1);
        narrow.setDispatcher("execution");
        export(shop, narrow, "narrow");

        ProtocolConfig watchful = Dubbo.protocol(port + 2);
        watchful.setHeartbeat(1000);
        export(shop, watchful, "watchful");

        if (!Dubbo.IS_3) {
            ProtocolConfig streams = Dubbo.protocol(port + 3);
            streams.setSerialization("java");
            export(shop, streams, "streams");
        }

        System.out.println("ready");
        System.in.readAllBytes();
        System.exit(0);
    }

    private static void export(Shop shop, ProtocolConfig protocol, String group) {
        ServiceConfig<Shop> service = Dubbo.service(Shop.class, shop, protocol);
        service.setGroup(group);
        service.export();
    }
}
