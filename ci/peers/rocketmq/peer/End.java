package peer;

import io.netty.channel.Channel;
import io.netty.channel.ChannelHandlerContext;
import io.netty.handler.ssl.SslHandler;
import java.util.Objects;
import java.util.Properties;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.function.BiConsumer;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.remoting.InvokeCallback;
import org.apache.rocketmq.remoting.netty.NettyRequestProcessor;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** A client or a server. Both make calls, and both serve the same requests. */
abstract class End {
    static final long PATIENCE_MILLIS = 30_000;

    /** Is answered with its own remark, ext fields and body, in its own header format. */
    private static final int MIRROR = 9001;
    /** Makes its processor throw. */
    private static final int FAIL = 9002;
    /** Is rejected as busy. */
    private static final int REJECT = 9003;

    private final BlockingQueue<Message> requests = new LinkedBlockingQueue<>();
    final BlockingQueue<Message> outcomes = new LinkedBlockingQueue<>();

    /** The connection of the latest request. */
    volatile Channel caller;

    abstract RemotingCommand sync(RemotingCommand request) throws Exception;

    abstract void async(RemotingCommand request, InvokeCallback callback) throws Exception;

    abstract void oneway(RemotingCommand request) throws Exception;

    abstract void stop();

    /** Starts an async call and reports its number, which its outcome repeats. */
    Message begin(RemotingCommand request) throws Exception {
        int call = request.getOpaque();
        async(request, future -> {
            RemotingCommand reply = future.getResponseCommand();
            Message outcome = reply != null
                ? Message.of(reply)
                : Message.of(new Exception("no reply", future.getCause()));
            outcomes.add(outcome.with("call", call));
        });
        return Message.empty().with("call", call);
    }

    Message nextOutcome() throws InterruptedException {
        return next(outcomes, "no callback ran");
    }

    Message nextRequest() throws InterruptedException {
        return next(requests, "no request arrived");
    }

    /** Applies an order's fields as the keys of a broker.conf. */
    static <T> T configured(T config, Message order) {
        Properties properties = new Properties();
        properties.putAll(order.fields());
        MixAll.properties2Object(properties, config);
        return config;
    }

    void route(BiConsumer<Integer, NettyRequestProcessor> register) {
        register.accept(MIRROR, new Processor(false));
        register.accept(FAIL, new Processor(false));
        register.accept(REJECT, new Processor(true));
    }

    private static Message next(BlockingQueue<Message> queue, String otherwise)
        throws InterruptedException {
        return Objects.requireNonNull(queue.poll(PATIENCE_MILLIS, TimeUnit.MILLISECONDS), otherwise);
    }

    private final class Processor implements NettyRequestProcessor {
        private final boolean rejects;

        Processor(boolean rejects) {
            this.rejects = rejects;
        }

        @Override
        public RemotingCommand processRequest(ChannelHandlerContext context, RemotingCommand request) {
            if (request.getCode() == FAIL) {
                throw new IllegalStateException(request.getRemark());
            }
            caller = context.channel();
            requests.add(Message.of(request).with("tls", caller.pipeline().get(SslHandler.class) != null));

            RemotingCommand reply = RemotingCommand.createResponseCommand(0, request.getRemark());
            reply.setSerializeTypeCurrentRPC(request.getSerializeTypeCurrentRPC());
            reply.setExtFields(request.getExtFields());
            reply.setBody(request.getBody());
            return reply;
        }

        @Override
        public boolean rejectRequest() {
            return rejects;
        }
    }
}
