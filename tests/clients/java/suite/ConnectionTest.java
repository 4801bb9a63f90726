package suite;

import static fixture.Expect.PATIENCE_MS;
import static fixture.Expect.next;
import static fixture.Expect.numbers;
import static fixture.Expect.receives;
import static fixture.Expect.receivesOnly;
import static java.nio.charset.StandardCharsets.UTF_8;
import static javax.jms.Session.AUTO_ACKNOWLEDGE;
import static javax.jms.Session.CLIENT_ACKNOWLEDGE;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import fixture.BrokerTest;
import fixture.Client;
import fixture.Relay;
import java.io.IOException;
import java.net.InetAddress;
import java.net.Socket;
import java.util.concurrent.TimeUnit;
import javax.jms.MessageConsumer;
import javax.jms.Session;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Negotiation, keep-alive, and the end of a connection. */
class ConnectionTest extends BrokerTest {
    private static final int KEEP_ALIVE_MS = 3000;
    private static final String KEEP_ALIVE = "wireFormat.maxInactivityDuration=" + KEEP_ALIVE_MS;
    /** The client's default. It is also its time limit for the handshake, so it is left alone. */
    private static final int FIRST_CHECK_MS = 10_000;

    @ParameterizedTest
    @ValueSource(strings = {
        "wireFormat.tightEncodingEnabled=false", "wireFormat.cacheEnabled=false",
        "wireFormat.stackTraceEnabled=false", "wireFormat.tcpNoDelayEnabled=false",
        "wireFormat.maxInactivityDuration=0", "jms.watchTopicAdvisories=false",
        "jms.dispatchAsync=false", "jms.alwaysSessionAsync=false", "jms.sendAcksAsync=false",
        "jms.messagePrioritySupported=true", "jms.sendTimeout=30000"})
    void urlOptionWorks(String option) throws Exception {
        Client client = connect(option);
        client.send(queue, numbers(1, 3));

        receives(client.consumer(queue), numbers(1, 3));
    }

    @Test
    void nioUrlWorks() throws Exception {
        Client client = connect(factoryFor(broker().url().replace("tcp:", "nio:")), null);
        client.send(queue, "hello");

        receives(client.consumer(queue), "hello");
    }

    @Test
    void idleConnectionIsKeptAlive() throws Exception {
        Client client = connect(KEEP_ALIVE);
        MessageConsumer consumer = client.consumer(topic);

        // The client gives up on a silent broker within two periods of its first check.
        assertNull(client.failures.poll(FIRST_CHECK_MS + 2 * KEEP_ALIVE_MS, TimeUnit.MILLISECONDS));
        client.send(topic, "awake");
        receives(consumer, "awake");
    }

    @Test
    void silentClientIsDroppedAndItsMessagesGoToAnother() throws Exception {
        Relay relay = relay();
        Client frozen = connect(factoryFor(relay.url(), KEEP_ALIVE), null).in(CLIENT_ACKNOWLEDGE);
        frozen.send(queue, "held");
        receives(frozen.consumer(queue), "held");
        relay.silenceClients();

        assertTrue(receives(connect().consumer(queue), "held").getJMSRedelivered());
    }

    @Test
    void exceptionListenerHearsThatTheBrokerStopped() throws Exception {
        useOwnBroker();
        Client client = connect();
        broker().stop();

        assertInstanceOf(IOException.class, next(client.failures).getCause());
    }

    @Test
    void closingASessionEndsItsConsumersOnly() throws Exception {
        Client client = connect().in(CLIENT_ACKNOWLEDGE);
        Session closing = client.session();
        client.send(queue, "handed back");
        receives(client.consumer(queue), "handed back");
        MessageConsumer staying = client.in(AUTO_ACKNOWLEDGE).consumer(queue);
        closing.close();

        assertTrue(receives(staying, "handed back").getJMSRedelivered());
    }

    @Test
    void pooledSocketCanLogInAgainUnderAnotherClientId() throws Exception {
        Client pooled = connectAs(clientId);
        pooled.durable(topic, "audit");
        pooled.connection.doCleanup(true);
        pooled.connection.setClientID(unique + "-next");
        pooled.connection.start();
        pooled.in(AUTO_ACKNOWLEDGE).send(topic, "same socket");

        receivesOnly(connectAs(clientId).durable(topic, "audit"), "same socket");
    }

    @Test
    void malformedFrameEndsOnlyItsOwnConnection() throws Exception {
        Client client = connect();
        try (Socket socket = new Socket(InetAddress.getLoopbackAddress(), broker().port())) {
            socket.setSoTimeout(PATIENCE_MS);
            // A handshake with no options, then a frame of a type that does not exist.
            socket.getOutputStream().write(
                "\0\0\0\u0016\1ActiveMQ\0\0\0\f\1\0\0\0\4\0\0\0\0\0\0\0\1\177".getBytes(UTF_8));
            assertTrue(socket.getInputStream().readAllBytes().length > 0, "it answers, and closes");
        }

        client.send(queue, "unharmed");
        receives(client.consumer(queue), "unharmed");
    }
}
