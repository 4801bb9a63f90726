package suite;

import static fixture.Expect.body;
import static fixture.Expect.mentions;
import static fixture.Expect.next;
import static fixture.Expect.numbers;
import static fixture.Expect.receives;
import static fixture.Expect.receivesOnly;
import static org.junit.jupiter.api.Assertions.assertEquals;

import fixture.BrokerTest;
import fixture.Client;
import fixture.DiffersFromActiveMq;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicBoolean;
import javax.jms.Message;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQQueue;
import org.junit.jupiter.api.Test;

/** A client set up as Mule's JMS connector sets it up. Mule itself is not run. */
class MuleTest extends BrokerTest {
    @Test
    void durableListenerGetsWhatWasPublishedWhileItWasUndeployed() throws Exception {
        try (Client flow = deploy()) {
            flow.durable(topic, "flow");
        }
        Client publisher = connect();
        for (String body : numbers(1, 3)) {
            publisher.sendNonPersistent(topic, body);
        }
        publisher.close();

        receivesOnly(deploy().durable(topic, "flow"), numbers(1, 3));
    }

    @Test
    @DiffersFromActiveMq("drops a non-persistent message instead")
    void oneFailureDeadLettersAMessageAndTheFlowGoesOn() throws Exception {
        useOwnBroker();
        Client flow = deploy();
        BlockingQueue<Message> handled = new LinkedBlockingQueue<>();
        AtomicBoolean failed = new AtomicBoolean();
        flow.durable(topic, "flow").setMessageListener(message -> {
            if (failed.compareAndSet(false, true)) {
                throw new IllegalArgumentException("no such customer");
            }
            handled.add(message);
        });
        Client publisher = connect();
        publisher.sendNonPersistent(topic, "bad");
        publisher.sendNonPersistent(topic, "good");
        assertEquals("good", body(next(handled)));

        Message letter = receives(connect().consumer(new ActiveMQQueue("ActiveMQ.DLQ")), "bad");
        mentions(letter.getStringProperty("dlqDeliveryFailureCause"), "no such customer");
    }

    /** Mule tests the connection with a session, and then connects for good. */
    private Client deploy() throws Exception {
        ActiveMQConnectionFactory factory =
            new ActiveMQConnectionFactory("admin", "admin", broker().url());
        factory.setClientID(clientId);
        factory.getRedeliveryPolicy().setMaximumRedeliveries(0);
        try (Client test = connect(factory, null)) {
            test.session().close();
        }
        return connect(factory, null);
    }
}
