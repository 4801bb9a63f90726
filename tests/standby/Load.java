import java.util.Arrays;
import javax.jms.Connection;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Session;
import javax.jms.TextMessage;
import javax.jms.Topic;
import org.apache.activemq.ActiveMQConnectionFactory;

/** The clients of tests/standby/run: {@code Load publish|consume|time URL NAME}. */
public final class Load {
    private static final String PADDING = " ".repeat(1024);
    private static final int SAMPLES = 1000;

    private final Session session;
    private final Topic topic;

    private Load(Connection connection) throws JMSException {
        session = connection.createSession(false, Session.CLIENT_ACKNOWLEDGE);
        topic = session.createTopic("orders");
    }

    public static void main(String[] arguments) throws Exception {
        String name = arguments[2];
        Connection connection = new ActiveMQConnectionFactory(arguments[1]).createConnection();
        try {
            connection.setClientID(name);
            connection.start();
            Load load = new Load(connection);
            switch (arguments[0]) {
                case "publish" -> load.publish(name);
                case "consume" -> load.consume(name);
                case "time" -> load.time(name);
                default -> throw new IllegalArgumentException(arguments[0]);
            }
        } finally {
            connection.close();
        }
    }

    /** Prints each message once it is confirmed, until a send fails. */
    private void publish(String name) throws JMSException, InterruptedException {
        MessageProducer producer = session.createProducer(topic);
        for (int number = 1; true; number++) {
            producer.send(session.createTextMessage(name + number + PADDING));
            System.out.println(name + number);
            Thread.sleep(10);
        }
    }

    /** Prints each message of a durable before it is acknowledged. */
    private void consume(String name) throws JMSException {
        MessageConsumer consumer = session.createDurableSubscriber(topic, name);
        while (true) {
            TextMessage message = (TextMessage) consumer.receive();
            System.out.println(message.getText().strip());
            message.acknowledge();
        }
    }

    /** Prints how long a confirmation takes, after as many sends again to warm up. */
    private void time(String name) throws JMSException {
        MessageProducer producer = session.createProducer(session.createQueue(name));
        double[] millis = new double[SAMPLES];
        for (int sent = 0; sent < 2 * SAMPLES; sent++) {
            TextMessage message = session.createTextMessage(PADDING);
            long start = System.nanoTime();
            producer.send(message);
            millis[sent % SAMPLES] = (System.nanoTime() - start) / 1e6;
        }
        Arrays.sort(millis);
        System.out.printf("confirmation on %s: median %.2f ms, 99th percentile %.2f ms%n",
            name, millis[SAMPLES / 2], millis[SAMPLES * 99 / 100]);
    }
}
