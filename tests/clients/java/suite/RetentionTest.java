package suite;

import static fixture.Expect.numbers;
import static fixture.Expect.receives;
import static fixture.Expect.receivesOnly;

import fixture.BrokerTest;
import fixture.Client;
import fixture.RestanteOnly;
import javax.jms.MessageConsumer;
import org.apache.activemq.command.ActiveMQTopic;
import org.junit.jupiter.api.Test;

/** Retroactive consumers. */
class RetentionTest extends BrokerTest {
    private static final String RETAIN = "[topic.\"*.events\"]\nretain_for = \"1 hour\"";

    private final ActiveMQTopic retroactive = topic("events?consumer.retroactive=true");

    @Test
    void topicRetainsNothingByDefault() throws Exception {
        Client client = connect();
        client.send(topic, "past");
        MessageConsumer consumer = client.consumer(retroactive);
        client.send(topic, "live");

        receivesOnly(consumer, "live");
    }

    @Test
    @RestanteOnly("the retain_for setting")
    void onlyARetroactiveSubscriberStartsFromTheOldestKept() throws Exception {
        useOwnBroker(RETAIN);
        connect().send(topic, numbers(1, 3));
        broker().crashAndRestart();

        Client client = connect();
        MessageConsumer looksBack = client.consumer(retroactive);
        MessageConsumer ordinary = client.consumer(topic);
        client.send(topic, "4");
        receivesOnly(looksBack, numbers(1, 4));
        receivesOnly(ordinary, "4");
    }

    @Test
    @RestanteOnly("the retain_for setting")
    void retroactiveDurableLooksBackOnlyWhenItIsNew() throws Exception {
        useOwnBroker(RETAIN);
        connect().send(topic, numbers(1, 4));
        try (Client client = connectAs(clientId)) {
            receives(client.durable(retroactive, "audit"), numbers(1, 2));
        }
        broker().crashAndRestart();

        receivesOnly(connectAs(clientId).durable(retroactive, "audit"), numbers(3, 4));
    }

    @Test
    @RestanteOnly("the retain_for setting")
    void selectorAppliesToWhatWasRetained() throws Exception {
        useOwnBroker(RETAIN);
        Client client = connect("jms.useRetroactiveConsumer=true");
        client.send(topic, client.text("small", "size", 1));
        client.send(topic, client.text("large", "size", 9));

        receivesOnly(client.consumer(topic, "size > 5"), "large");
    }
}
