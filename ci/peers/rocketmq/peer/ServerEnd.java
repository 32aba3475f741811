package peer;

import java.io.IOException;
import org.apache.rocketmq.remoting.InvokeCallback;
import org.apache.rocketmq.remoting.common.TlsMode;
import org.apache.rocketmq.remoting.netty.NettyRemotingServer;
import org.apache.rocketmq.remoting.netty.NettyServerConfig;
import org.apache.rocketmq.remoting.netty.TlsSystemConfig;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** A NettyRemotingServer on a free port, which calls whoever called it last. */
final class ServerEnd extends End {
    private final NettyRemotingServer server;

    ServerEnd(Message order) throws IOException {
        // The server reads these while it starts, so each can have its own.
        TlsSystemConfig.tlsMode = TlsMode.parse(order.get("tls", "disabled"));
        TlsSystemConfig.tlsServerCertPath = order.get("cert");
        TlsSystemConfig.tlsServerKeyPath = order.get("key");
        TlsSystemConfig.tlsServerTrustCertPath = order.get("ca");
        TlsSystemConfig.tlsServerAuthClient = order.get("ca") != null;
        TlsSystemConfig.tlsServerNeedClientAuth = order.get("ca") != null ? "require" : "none";
        TlsSystemConfig.tlsTestModeEnable = order.get("cert") == null;

        order.with("bindAddress", "127.0.0.1").with("listenPort", 0);
        server = new NettyRemotingServer(configured(new NettyServerConfig(), order));
        if (order.get("user") != null) {
            Line.requireSignature(server, order.get("user"), order.get("secret"));
        }
        route((code, processor) -> server.registerProcessor(code, processor, null));
        server.start();
    }

    int port() {
        return server.localListenPort();
    }

    @Override
    RemotingCommand sync(RemotingCommand request) throws Exception {
        return server.invokeSync(caller, request, PATIENCE_MILLIS);
    }

    @Override
    void async(RemotingCommand request, InvokeCallback callback) throws Exception {
        server.invokeAsync(caller, request, PATIENCE_MILLIS, callback);
    }

    @Override
    void oneway(RemotingCommand request) throws Exception {
        server.invokeOneway(caller, request, PATIENCE_MILLIS);
    }

    @Override
    void stop() {
        server.shutdown();
    }
}
