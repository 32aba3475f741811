package peer;

import com.google.common.util.concurrent.MoreExecutors;
import io.netty.buffer.Unpooled;
import io.netty.channel.Channel;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.epoll.Epoll;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.remoting.netty.NettyRemotingServer;
import org.apache.rocketmq.remoting.netty.NettyRequestProcessor;
import org.apache.rocketmq.remoting.netty.NettyServerConfig;
import org.apache.rocketmq.remoting.netty.TlsSystemConfig;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/**
 * A NettyRemotingServer of the 5.x line for ci/compare.sh, at its best settings with -Dtuned=true.
 * Arguments: the port, a certificate and its key for clients that start with TLS, and the file that
 * file bodies come from.
 */
public final class EchoServer implements NettyRequestProcessor {
    private static final int ECHO = 9000;
    private static final int FIELDS = 9001;
    private static final int READ_FILE = 9002;
    private static final int WAIT = 9003;
    private static final int POOL = 9004;
    private static final boolean TUNED = Boolean.getBoolean("tuned");

    private final FileChannel file;

    private EchoServer(FileChannel file) {
        this.file = file;
    }

    public static void main(String[] arguments) throws Exception {
        TlsSystemConfig.tlsTestModeEnable = false;
        TlsSystemConfig.tlsServerCertPath = arguments[1];
        TlsSystemConfig.tlsServerKeyPath = arguments[2];

        NettyServerConfig config = new NettyServerConfig();
        config.setBindAddress("127.0.0.1");
        config.setListenPort(Integer.parseInt(arguments[0]));
        // Null stands for the server's own pool.
        ExecutorService executor = null;
        if (TUNED) {
            // Together these keep a request on the thread that read it.
            Epoll.ensureAvailability();
            config.setUseEpollNativeSelector(true);
            config.setServerSelectorThreads(Runtime.getRuntime().availableProcessors());
            config.setServerNettyWorkerGroupEnable(false);
            executor = MoreExecutors.newDirectExecutorService();
        }

        NettyRemotingServer server = new NettyRemotingServer(config);
        EchoServer processor = new EchoServer(FileChannel.open(Path.of(arguments[3])));
        for (int code : new int[] {ECHO, FIELDS, READ_FILE, WAIT}) {
            server.registerProcessor(code, processor, executor);
        }
        server.registerProcessor(POOL, processor,
            new ThreadPoolExecutor(4, 4, 0, TimeUnit.SECONDS, new ArrayBlockingQueue<>(1024)));
        server.start();
        System.out.println("listening");
        Thread.currentThread().join();
    }

    @Override
    public RemotingCommand processRequest(ChannelHandlerContext context, RemotingCommand request) {
        RemotingCommand reply = RemotingCommand.createResponseCommand(0, null);
        if (TUNED) {
            // A stock server answers in JSON whatever it was asked in.
            reply.setSerializeTypeCurrentRPC(request.getSerializeTypeCurrentRPC());
        }
        reply.setOpaque(request.getOpaque());
        Channel channel = context.channel();
        if (request.getCode() == READ_FILE) {
            sendFile(channel, reply, Integer.parseInt(new String(request.getBody(), StandardCharsets.US_ASCII)));
            return null;
        }
        reply.setBody(request.getBody());
        if (request.getCode() == FIELDS) {
            request.getExtFields().forEach(reply::addExtField);
        } else if (request.getCode() == WAIT) {
            channel.eventLoop().schedule(() -> channel.writeAndFlush(reply), 1, TimeUnit.MILLISECONDS);
            return null;
        }
        return reply;
    }

    private void sendFile(Channel channel, RemotingCommand reply, int length) {
        ByteBuffer head = reply.encodeHeader(length);
        // Another thread's reply must not come between the two parts.
        synchronized (channel) {
            channel.write(Unpooled.wrappedBuffer(head));
            channel.writeAndFlush(new SharedRegion(file, length));
        }
    }

    @Override
    public boolean rejectRequest() {
        return false;
    }
}
