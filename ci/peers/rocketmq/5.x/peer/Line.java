package peer;

import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.auth.authentication.builder.DefaultAuthenticationContextBuilder;
import org.apache.rocketmq.auth.authentication.chain.DefaultAuthenticationHandler;
import org.apache.rocketmq.auth.authentication.context.DefaultAuthenticationContext;
import org.apache.rocketmq.auth.authentication.model.User;
import org.apache.rocketmq.common.AbortProcessException;
import org.apache.rocketmq.remoting.CommandCustomHeader;
import org.apache.rocketmq.remoting.exception.RemotingCommandException;
import org.apache.rocketmq.remoting.netty.NettyRemotingServer;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.ResponseCode;
import org.apache.rocketmq.remoting.protocol.header.SendMessageRequestHeaderV2;

/** What has to be written differently for RocketMQ 5.x. */
final class Line {
    static CommandCustomHeader sendHeader(RemotingCommand command) throws RemotingCommandException {
        return command.decodeCommandCustomHeader(SendMessageRequestHeaderV2.class);
    }

    /** Puts ACL 2.0 in front of a server, with one user in place of a broker's database. */
    static void requireSignature(NettyRemotingServer server, String user, String secret) {
        DefaultAuthenticationContextBuilder parser = new DefaultAuthenticationContextBuilder();
        DefaultAuthenticationHandler verifier = new DefaultAuthenticationHandler(null, null) {
            @Override
            protected CompletableFuture<User> getUser(DefaultAuthenticationContext context) {
                return CompletableFuture.completedFuture(
                    user.equals(context.getUsername()) ? User.of(user, secret) : null);
            }
        };
        server.setRequestPipeline((context, request) -> {
            try {
                verifier.handle(parser.build(context, request), null).join();
            } catch (RuntimeException refusal) {
                throw new AbortProcessException(ResponseCode.NO_PERMISSION, refusal.getMessage());
            }
        });
    }
}
