package peer;

import io.netty.channel.Channel;
import java.nio.channels.ClosedChannelException;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.remoting.ChannelEventListener;
import org.apache.rocketmq.remoting.InvokeCallback;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.netty.NettyRemotingClient;
import org.apache.rocketmq.remoting.netty.TlsSystemConfig;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** A NettyRemotingClient that calls one address. */
final class ClientEnd extends End {
    private final NettyRemotingClient client;
    private final String address;

    ClientEnd(Message order) {
        // The constructor below reads these, so each client can have its own.
        TlsSystemConfig.tlsClientTrustCertPath = order.get("ca");
        TlsSystemConfig.tlsClientCertPath = order.get("cert");
        TlsSystemConfig.tlsClientKeyPath = order.get("key");
        TlsSystemConfig.tlsClientAuthServer = true;
        TlsSystemConfig.tlsTestModeEnable = order.get("ca") == null;

        NettyClientConfig config = configured(new NettyClientConfig(), order);
        config.setConnectTimeoutMillis((int) PATIENCE_MILLIS);
        address = order.get("address");
        client = new NettyRemotingClient(config, order.get("reportClose") == null ? null : new Events());
        if (order.get("user") != null) {
            client.registerRPCHook(new AclClientRPCHook(
                new SessionCredentials(order.get("user"), order.get("secret"), order.get("token"))));
        }
        route((code, processor) -> client.registerProcessor(code, processor, null));
        client.start();
    }

    @Override
    RemotingCommand sync(RemotingCommand request) throws Exception {
        return client.invokeSync(address, request, PATIENCE_MILLIS);
    }

    @Override
    void async(RemotingCommand request, InvokeCallback callback) throws Exception {
        client.invokeAsync(address, request, PATIENCE_MILLIS, callback);
    }

    @Override
    void oneway(RemotingCommand request) throws Exception {
        client.invokeOneway(address, request, PATIENCE_MILLIS);
    }

    @Override
    void stop() {
        client.shutdown();
    }

    /** Makes a close an outcome. 4.9 overlooks a clean one, and lets its calls time out. */
    private final class Events implements ChannelEventListener {
        public void onChannelConnect(String address, Channel channel) {
            channel.closeFuture().addListener(
                closed -> outcomes.add(Message.of(new ClosedChannelException())));
        }

        public void onChannelClose(String address, Channel channel) {}

        public void onChannelActive(String address, Channel channel) {}

        public void onChannelException(String address, Channel channel) {}

        public void onChannelIdle(String address, Channel channel) {}
    }
}
