package peer;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.rocketmq.acl.plain.PlainAccessValidator;
import org.apache.rocketmq.common.protocol.header.SendMessageRequestHeaderV2;
import org.apache.rocketmq.remoting.CommandCustomHeader;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.exception.RemotingCommandException;
import org.apache.rocketmq.remoting.netty.NettyRemotingServer;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** What has to be written differently for RocketMQ 4.9. */
final class Line {
    static CommandCustomHeader sendHeader(RemotingCommand command) throws RemotingCommandException {
        return command.decodeCommandCustomHeader(SendMessageRequestHeaderV2.class);
    }

    /** Puts ACL 1.0 in front of a server, as a broker does. */
    static void requireSignature(NettyRemotingServer server, String user, String secret)
        throws IOException {
        Path conf = Files.createDirectories(Path.of(System.getProperty("rocketmq.home.dir"), "conf"));
        Files.writeString(
            conf.resolve("plain_acl.yml"),
            "accounts: [{accessKey: '%s', secretKey: '%s', admin: true}]".formatted(user, secret));
        PlainAccessValidator validator = new PlainAccessValidator();
        server.registerRPCHook(new RPCHook() {
            @Override
            public void doBeforeRequest(String address, RemotingCommand request) {
                validator.validate(validator.parse(request, address));
            }

            @Override
            public void doAfterResponse(String address, RemotingCommand request, RemotingCommand reply) {}
        });
    }
}
