package suite;

import static fixture.Expect.mentions;
import static fixture.Expect.next;
import static fixture.Expect.numbers;
import static fixture.Expect.receives;
import static fixture.Expect.receivesOnly;
import static javax.jms.Session.SESSION_TRANSACTED;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;

import fixture.BrokerTest;
import fixture.Client;
import fixture.RestanteOnly;
import java.util.Collections;
import java.util.Random;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import javax.jms.BytesMessage;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import javax.jms.Queue;
import org.apache.activemq.ActiveMQMessageProducer;
import org.apache.activemq.AsyncCallback;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTempQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Sends that do not wait, and messages that are large. */
class SendingTest extends BrokerTest {
    private static final String ASYNC = "jms.useAsyncSend=true";
    private static final String SMALL_WINDOW = "jms.producerWindowSize=8192";
    private static final String ONE_MEGABYTE = "[limits]\nmax_message_bytes = \"1MB\"";

    @Test
    void asyncSendsArriveInOrderAlsoIfTheSenderClosesAtOnce() throws Exception {
        try (Client client = connect(ASYNC)) {
            client.send(queue, numbers(1, 1000));
        }

        receivesOnly(connect().consumer(queue), numbers(1, 1000));
    }

    @Test
    void whatACallbackConfirmedSurvivesACrash() throws Exception {
        useOwnBroker();
        register(topic, "audit");
        Client client = connect();
        BlockingQueue<Object> outcomes = new LinkedBlockingQueue<>();
        ActiveMQMessageProducer producer =
            (ActiveMQMessageProducer) client.session().createProducer(topic);
        for (String body : numbers(1, 500)) {
            producer.send(client.text(body), new Outcome(body, outcomes));
        }
        for (String body : numbers(1, 500)) {
            assertEquals(body, next(outcomes));
        }
        broker().crashAndRestart();

        receivesOnly(connectAs(clientId).durable(topic, "audit"), numbers(1, 500));
    }

    @Test
    void failedSendReachesItsCallbackOrElseTheExceptionListener() throws Exception {
        Client client = connect(ASYNC, "jms.watchTopicAdvisories=false");
        Queue gone = new ActiveMQTempQueue("ID:gone-1:1:1");
        BlockingQueue<Object> outcomes = new LinkedBlockingQueue<>();
        ActiveMQMessageProducer producer =
            (ActiveMQMessageProducer) client.session().createProducer(null);

        producer.send(gone, client.text("lost"), new Outcome("lost", outcomes));
        assertInstanceOf(JMSException.class, next(outcomes));
        producer.send(gone, client.text("lost"));
        mentions(next(client.failures).getMessage(), "gone");
    }

    @ParameterizedTest
    @ValueSource(strings = {"jms.useCompression=false", "jms.useCompression=true"})
    void producerWindowKeepsOpening(String compression) throws Exception {
        Client client = connect(ASYNC, SMALL_WINDOW, compression);
        for (String body : numbers(1, 300)) {
            client.send(queue, client.text(body, "padding", "x".repeat(500)));
            client.send(topic, "for nobody ".repeat(100));
        }

        receivesOnly(connect().consumer(queue), numbers(1, 300));
    }

    @Test
    void producerWindowKeepsOpeningInATransaction() throws Exception {
        Client client = connect(SMALL_WINDOW).in(SESSION_TRANSACTED);
        client.send(queue, numbers(1, 100));
        client.session().commit();

        receivesOnly(connect().consumer(queue), numbers(1, 100));
    }

    @Test
    @RestanteOnly("the max_message_bytes setting")
    void producerWindowKeepsOpeningWhenSendsAreRefused() throws Exception {
        useOwnBroker("[limits]\nmax_message_bytes = \"4KB\"");
        Client client = connect(ASYNC, SMALL_WINDOW);
        client.send(queue, Collections.nCopies(10, "x".repeat(5000)));
        client.send(queue, "fits");

        receivesOnly(client.consumer(queue), "fits");
    }

    @Test
    void messageOfNearlyTheDefaultLimitSurvivesACrash() throws Exception {
        useOwnBroker();
        byte[] content = new byte[99 << 20];
        new Random(1).nextBytes(content);
        Client client = connect();
        BytesMessage sent = client.session().createBytesMessage();
        sent.writeBytes(content);
        client.send(queue, "before");
        client.send(queue, sent);
        client.send(queue, "after");
        broker().crashAndRestart();

        MessageConsumer consumer = connect().consumer(queue);
        receives(consumer, "before");
        BytesMessage received = (BytesMessage) next(consumer);
        byte[] arrived = new byte[(int) received.getBodyLength()];
        received.readBytes(arrived);
        assertArrayEquals(content, arrived);
        receives(consumer, "after");
    }

    @ParameterizedTest
    @ValueSource(ints = {(1 << 20) + 1, 8 << 20})
    @RestanteOnly("the max_message_bytes setting")
    void messageOverTheLimitIsRefusedAndTheConnectionCarriesOn(int size) throws Exception {
        useOwnBroker(ONE_MEGABYTE);
        Client client = connect();

        JMSException refusal =
            assertThrows(JMSException.class, () -> client.send(queue, "x".repeat(size)));
        mentions(refusal.getMessage(), "limit");
        client.send(queue, "fits");
        receivesOnly(client.consumer(queue), "fits");
    }

    @Test
    @RestanteOnly("the max_message_bytes setting")
    void messageAtTheLimitCanBeDeliveredAndDeadLettered() throws Exception {
        useOwnBroker(ONE_MEGABYTE);
        Client client = connect("jms.redeliveryPolicy.maximumRedeliveries=0");
        String body = "x".repeat(1 << 20);
        client.send(queue, body);
        receives(client.in(SESSION_TRANSACTED).consumer(queue), body);
        client.session().rollback();

        receives(connect().consumer(new ActiveMQQueue("ActiveMQ.DLQ")), body);
    }

    /** Reports a send's body if it succeeded, or else its exception. */
    private record Outcome(String body, BlockingQueue<Object> outcomes) implements AsyncCallback {
        @Override
        public void onSuccess() {
            outcomes.add(body);
        }

        @Override
        public void onException(JMSException failure) {
            outcomes.add(failure);
        }
    }
}
