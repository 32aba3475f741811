package peer;

import io.netty.bootstrap.ServerBootstrap;
import io.netty.buffer.ByteBufAllocator;
import io.netty.channel.AdaptiveRecvByteBufAllocator;
import io.netty.channel.Channel;
import io.netty.channel.ChannelInitializer;
import io.netty.channel.ChannelOption;
import io.netty.channel.MultiThreadIoEventLoopGroup;
import io.netty.channel.uring.IoUringBufferRingConfig;
import io.netty.channel.uring.IoUringChannelOption;
import io.netty.channel.uring.IoUringFixedBufferRingAllocator;
import io.netty.channel.uring.IoUringIoHandler;
import io.netty.channel.uring.IoUringIoHandlerConfig;
import io.netty.channel.uring.IoUringServerSocketChannel;
import io.netty.handler.ssl.OptionalSslHandler;
import io.netty.handler.ssl.SslContext;
import io.netty.handler.ssl.SslContextBuilder;
import io.netty.handler.ssl.SslProvider;
import java.io.File;
import java.nio.channels.FileChannel;
import java.nio.file.Path;

/**
 * A RocketMQ echo on Netty's io_uring transport, with an event loop for each CPU it may use.
 * Arguments: the port, a certificate and its key for clients that start with TLS, and the file that
 * file bodies come from.
 */
public final class EchoServer {
    private static final short BUFFER_GROUP = 0;
    private static final short BUFFERS = 64;
    private static final int BUFFER_BYTES = 256 << 10;

    public static void main(String[] arguments) throws Exception {
        SslContext tls = SslContextBuilder.forServer(new File(arguments[1]), new File(arguments[2]))
            .sslProvider(SslProvider.OPENSSL_REFCNT)
            .build();
        FileChannel file = FileChannel.open(Path.of(arguments[3]));

        // Multishot receives consume each buffer bit by bit, so a small one allocates nothing.
        IoUringBufferRingConfig buffers = IoUringBufferRingConfig.builder()
            .bufferGroupId(BUFFER_GROUP)
            .bufferRingSize(BUFFERS)
            .batchSize(BUFFERS / 2)
            .incremental(true)
            .allocator(new IoUringFixedBufferRingAllocator(ByteBufAllocator.DEFAULT, BUFFER_BYTES))
            .build();
        IoUringIoHandlerConfig ring =
            new IoUringIoHandlerConfig().setRingSize(4096).setCqSize(32768).setBufferRingConfig(buffers);

        int cpus = Runtime.getRuntime().availableProcessors();
        Channel listener = new ServerBootstrap()
            .group(new MultiThreadIoEventLoopGroup(cpus, IoUringIoHandler.newFactory(ring)))
            .channel(IoUringServerSocketChannel.class)
            .childOption(ChannelOption.TCP_NODELAY, true)
            .childOption(IoUringChannelOption.IO_URING_BUFFER_GROUP_ID, BUFFER_GROUP)
            .childOption(ChannelOption.RECVBUF_ALLOCATOR, new AdaptiveRecvByteBufAllocator(512, 16 << 10, 1 << 20))
            .childHandler(new ChannelInitializer<>() {
                @Override
                protected void initChannel(Channel channel) {
                    channel.pipeline().addLast(new OptionalSslHandler(tls), new Echo(file));
                }
            })
            .bind("127.0.0.1", Integer.parseInt(arguments[0]))
            .sync()
            .channel();
        System.out.println("listening");
        listener.closeFuture().sync();
    }
}
