import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.stream.LongStream;
import javax.jms.BytesMessage;
import javax.jms.Connection;
import javax.jms.ConnectionFactory;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageProducer;
import javax.jms.Session;
import org.apache.activemq.ActiveMQConnectionFactory;

/**
 * Makes the harness's JMS load with ActiveMQ's client, left at its defaults.
 *
 * <p>It reads one command a line, and answers with a line that holds a count of messages, the time
 * taken and any latencies, in nanoseconds. A failure ends the process.
 */
public final class Driver {
    private static final int PATIENCE_SECONDS = 30;
    /** Producers wait while an online subscriber is this far behind. */
    private static final int MAX_UNDELIVERED = 8192;
    /** A body is its producer's number, its own, and a stretch of noise that those choose. */
    private static final int LABEL_BYTES = Integer.BYTES + Long.BYTES;
    private static final int FILLINGS = 4093;
    private static final ExecutorService THREADS = Executors.newCachedThreadPool();

    private final ConnectionFactory factory;
    private final String topic;
    private final int fillingBytes;
    private final byte[] noise;
    private final List<Connection> connections = new ArrayList<>();
    private final List<Producer> producers = new ArrayList<>();
    private final Subscriber subscriber;

    private Driver(String url, String topic, int size, int producerCount, int batch)
            throws JMSException {
        this.factory = new ActiveMQConnectionFactory(url);
        this.topic = topic;
        this.fillingBytes = size - LABEL_BYTES;
        this.noise = new byte[size + FILLINGS];
        new Random(0).nextBytes(noise);
        this.subscriber = new Subscriber(producerCount);
        for (int number = 0; number < producerCount; number++) {
            producers.add(new Producer(number, batch));
        }
    }

    /** Serves commands until standard input ends. */
    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, cause) -> fail(cause));
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        Driver driver = null;
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] words = line.split(" ");
            if (words[0].equals("open")) {
                driver = new Driver(words[1], words[2], Integer.parseInt(words[3]),
                        Integer.parseInt(words[4]), Integer.parseInt(words[5]));
            }
            long start = System.nanoTime();
            long messages = switch (words[0]) {
                case "open" -> 0;
                case "subscribe" -> driver.subscribe();
                case "publish" -> driver.publish(Long.valueOf(words[1]), Long.valueOf(words[2]));
                case "close" -> driver.close();
                default -> throw new IllegalArgumentException(line);
            };
            System.out.println(driver.reply(messages, System.nanoTime() - start));
        }
        System.exit(0);
    }

    private static void fail(Throwable cause) {
        cause.printStackTrace();
        System.err.println(cause);
        Runtime.getRuntime().halt(1);
    }

    private long subscribe() throws Exception {
        long backlog = sent();
        subscriber.start(backlog);
        return backlog;
    }

    private long publish(long millis, long messages) throws Exception {
        long before = sent();
        long deadline = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(millis);
        List<Callable<Void>> tasks = new ArrayList<>();
        for (Producer producer : producers) {
            tasks.add(() -> producer.publish(deadline, producer.sent + messages));
        }
        long limit = millis + TimeUnit.SECONDS.toMillis(PATIENCE_SECONDS);
        for (Future<Void> task : THREADS.invokeAll(tasks, limit, TimeUnit.MILLISECONDS)) {
            task.get();
        }
        subscriber.awaitAll();
        return sent() - before;
    }

    private long close() throws JMSException {
        for (Connection connection : connections) {
            connection.close();
        }
        if (subscriber.received != sent()) {
            throw new IllegalStateException(subscriber.received + " arrived of " + sent());
        }
        return subscriber.received;
    }

    private String reply(long messages, long elapsed) {
        var reply = new StringBuilder(messages + " " + elapsed);
        for (Producer producer : producers) {
            producer.latencies.build().forEach(latency -> reply.append(' ').append(latency));
            producer.latencies = LongStream.builder();
        }
        return reply.toString();
    }

    private long sent() {
        return producers.stream().mapToLong(producer -> producer.sent).sum();
    }

    private Connection connect() throws JMSException {
        Connection connection = factory.createConnection();
        connections.add(connection);
        return connection;
    }

    private static int fillingStart(int producer, long sequence) {
        return (int) ((sequence + producer * 97L) % FILLINGS);
    }

    /** Has a connection and a thread of its own. A batch above 1 is a transaction. */
    private final class Producer {
        private final int number;
        private final int batch;
        private final Session session;
        private final MessageProducer sender;
        private LongStream.Builder latencies = LongStream.builder();
        private long sent;

        Producer(int number, int batch) throws JMSException {
            this.number = number;
            this.batch = batch;
            this.session = connect().createSession(batch > 1, Session.AUTO_ACKNOWLEDGE);
            this.sender = session.createProducer(session.createTopic(topic));
        }

        Void publish(long deadline, long last) throws Exception {
            while (sent < last && System.nanoTime() < deadline) {
                subscriber.makeRoom(batch);
                long start = System.nanoTime();
                for (int count = 0; count < batch; count++) {
                    send();
                }
                if (batch > 1) {
                    session.commit();
                }
                latencies.add(System.nanoTime() - start);
            }
            return null;
        }

        private void send() throws JMSException {
            BytesMessage message = session.createBytesMessage();
            message.writeInt(number);
            message.writeLong(sent);
            message.writeBytes(noise, fillingStart(number, sent), fillingBytes);
            sender.send(message);
            sent++;
        }
    }

    /** A durable whose listener checks and acknowledges each message. It starts offline. */
    private final class Subscriber {
        private final Connection connection = connect();
        private final Session session;
        private final long[] next;
        private final byte[] filling = new byte[fillingBytes];
        /** A permit for each message that may yet be sent ahead; null while offline. */
        private Semaphore room;
        private volatile long received;

        Subscriber(int producerCount) throws JMSException {
            next = new long[producerCount];
            connection.setClientID(topic);
            session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
            session.createDurableSubscriber(session.createTopic(topic), topic).close();
        }

        void start(long backlog) throws Exception {
            room = new Semaphore(Math.toIntExact(MAX_UNDELIVERED - backlog));
            session.createDurableSubscriber(session.createTopic(topic), topic)
                    .setMessageListener(this::receive);
            connection.start();
            awaitAll();
        }

        void makeRoom(int messages) throws InterruptedException {
            if (room != null) {
                room.acquire(messages);
            }
        }

        /** Polls, because a thread that waited for every permit would be woken by each. */
        void awaitAll() throws InterruptedException, TimeoutException {
            long seen = received;
            long since = System.nanoTime();
            for (long goal = sent(); room != null && received < goal; Thread.sleep(1)) {
                if (received != seen) {
                    seen = received;
                    since = System.nanoTime();
                } else if (System.nanoTime() - since > TimeUnit.SECONDS.toNanos(PATIENCE_SECONDS)) {
                    throw new TimeoutException("deliveries stopped after " + seen + " of " + goal);
                }
            }
        }

        private void receive(Message message) {
            try {
                check((BytesMessage) message);
            } catch (JMSException | RuntimeException cause) {
                fail(cause);
            }
            received++;
            room.release();
        }

        private void check(BytesMessage body) throws JMSException {
            int producer = body.readInt();
            long sequence = body.readLong();
            if (sequence != next[producer]) {
                throw new JMSException(sequence + " arrived when " + next[producer] + " was next");
            }
            next[producer]++;
            int start = fillingStart(producer, sequence);
            int end = start + fillingBytes;
            if (body.getBodyLength() != LABEL_BYTES + fillingBytes
                    || body.readBytes(filling) != fillingBytes
                    || !Arrays.equals(filling, 0, fillingBytes, noise, start, end)) {
                throw new JMSException("the body of " + sequence + " was never sent");
            }
        }
    }
}
