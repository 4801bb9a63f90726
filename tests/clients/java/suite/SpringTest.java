package suite;

import static fixture.Expect.PATIENCE_MS;
import static fixture.Expect.QUIET_MS;
import static fixture.Expect.body;
import static fixture.Expect.eventually;
import static fixture.Expect.next;
import static fixture.Expect.numbers;
import static fixture.Expect.partition;
import static fixture.Expect.receivesOnly;
import static javax.jms.Session.CLIENT_ACKNOWLEDGE;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import fixture.BrokerTest;
import fixture.Client;
import fixture.Relay;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import javax.jms.ConnectionFactory;
import javax.jms.Destination;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.junit.jupiter.api.Test;
import org.springframework.jms.connection.CachingConnectionFactory;
import org.springframework.jms.connection.JmsTransactionManager;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.jms.listener.DefaultMessageListenerContainer;
import org.springframework.jms.listener.SessionAwareMessageListener;

/** Spring's JmsTemplate and DefaultMessageListenerContainer. */
class SpringTest extends BrokerTest {
    private final BlockingQueue<String> heard = new LinkedBlockingQueue<>();

    @Test
    void templateSendsAndReceivesWithAConnectionForEachCall() throws Exception {
        JmsTemplate template = template(factory());
        template.convertAndSend(queue, "text");
        template.convertAndSend(queue, Map.of("count", 7));

        assertEquals("text", template.receiveAndConvert(queue));
        assertEquals(Map.of("count", 7), template.receiveAndConvert(queue));
    }

    @Test
    void templateAsksAndAListenerAnswers() throws Exception {
        DefaultMessageListenerContainer responder = container(factory(), queue);
        SessionAwareMessageListener<TextMessage> echo = (request, session) -> session
            .createProducer(request.getJMSReplyTo())
            .send(session.createTextMessage("re: " + request.getText()));
        responder.setMessageListener(echo);
        start(responder);
        CachingConnectionFactory cached = new CachingConnectionFactory(factory());
        closeLater(cached::destroy);

        for (String question : numbers(1, 5)) {
            Message reply = template(cached)
                .sendAndReceive(queue, session -> session.createTextMessage(question));
            assertEquals("re: " + question, body(reply));
        }
    }

    @Test
    void concurrentListenersShareAQueue() throws Exception {
        DefaultMessageListenerContainer container = container(factory(), queue);
        container.setConcurrency("3-3");
        start(container);
        connect().sendBatch(queue, numbers(1, 60));

        List<String> bodies = new ArrayList<>();
        while (bodies.size() < 60) {
            bodies.add(next(heard));
        }
        partition(numbers(1, 60), List.of(bodies));
    }

    @Test
    void transactedListenerGetsAMessageAgainAfterItThrows() throws Exception {
        DefaultMessageListenerContainer container =
            container(factory("jms.redeliveryPolicy.initialRedeliveryDelay=0"), queue);
        SessionAwareMessageListener<TextMessage> failsOnce = (message, session) -> {
            heard.add(message.getText());
            if (!message.getJMSRedelivered()) {
                throw new JMSException("not yet");
            }
        };
        container.setMessageListener(failsOnce);
        start(container);
        connect().send(queue, "1", "2");

        hears(List.of("1", "1", "2", "2"));
    }

    @Test
    void uncachedDurableListenerReconnectsForEachMessage() throws Exception {
        register(topic, "audit");
        connect().sendBatch(topic, numbers(1, 20));
        ActiveMQConnectionFactory factory = factory();
        factory.setClientID(clientId);
        DefaultMessageListenerContainer container = durableContainer(factory);
        container.setTransactionManager(new JmsTransactionManager(factory));
        container.setCacheLevel(DefaultMessageListenerContainer.CACHE_NONE);
        start(container);

        hears(numbers(1, 20));
    }

    @Test
    void durableListenerRecoversFromABrokerCrash() throws Exception {
        useOwnBroker();
        DefaultMessageListenerContainer container = start(durableContainer(factory()));
        eventually("it has subscribed", container::isRegisteredWithDestination);
        broker().crashAndRestart();
        connect().send(topic, numbers(1, 3));

        hears(numbers(1, 3));
    }

    @Test
    void standbyTakesOverWhenTheHolderDies() throws Exception {
        Relay relay = relay();
        standByFor(connect(factoryFor(relay.url()), clientId));
        relay.dropClients();

        hears(numbers(1, 2));
    }

    @Test
    void standbyTakesOverAtTheHeartbeatTimeoutWhenTheHolderFreezes() throws Exception {
        Relay relay = relay();
        String keepAlive = "wireFormat.maxInactivityDuration=3000";
        standByFor(connect(factoryFor(relay.url(), keepAlive), clientId));
        relay.silenceClients();

        hears(numbers(1, 2));
    }

    /** The holder is left with two messages unacknowledged, and the standby keeps trying. */
    private void standByFor(Client holder) throws Exception {
        MessageConsumer held = holder.in(CLIENT_ACKNOWLEDGE).durable(topic, "audit");
        start(durableContainer(factory()));
        connect().send(topic, numbers(1, 2));
        receivesOnly(held, numbers(1, 2));
        assertNull(heard.peek());
    }

    private void hears(List<String> bodies) throws InterruptedException {
        for (String body : bodies) {
            assertEquals(body, next(heard));
        }
        assertNull(heard.poll(QUIET_MS, TimeUnit.MILLISECONDS));
    }

    private static JmsTemplate template(ConnectionFactory factory) {
        JmsTemplate template = new JmsTemplate(factory);
        template.setReceiveTimeout(PATIENCE_MS);
        return template;
    }

    private DefaultMessageListenerContainer container(ConnectionFactory factory, Destination from) {
        DefaultMessageListenerContainer container = new DefaultMessageListenerContainer();
        SessionAwareMessageListener<TextMessage> listener =
            (message, session) -> heard.add(message.getText());
        container.setConnectionFactory(factory);
        container.setDestination(from);
        container.setMessageListener(listener);
        container.setSessionTransacted(true);
        container.setReceiveTimeout(100);
        container.setRecoveryInterval(100);
        return container;
    }

    private DefaultMessageListenerContainer durableContainer(ActiveMQConnectionFactory factory) {
        DefaultMessageListenerContainer container = container(factory, topic);
        container.setDurableSubscriptionName("audit");
        if (factory.getClientID() == null) {
            container.setClientId(clientId);
        }
        return container;
    }

    private DefaultMessageListenerContainer start(DefaultMessageListenerContainer container) {
        closeLater(container::shutdown);
        container.afterPropertiesSet();
        container.start();
        return container;
    }
}
