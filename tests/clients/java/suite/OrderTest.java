package suite;

import static fixture.Expect.numbers;
import static fixture.Expect.receives;
import static fixture.Expect.receivesOnly;

import fixture.BrokerTest;
import fixture.Client;
import fixture.DiffersFromActiveMq;
import fixture.RestanteOnly;
import java.util.List;
import javax.jms.Destination;
import javax.jms.MessageConsumer;
import org.junit.jupiter.api.Test;

/** Publish order, and priorities where a destination turns them on. */
class OrderTest extends BrokerTest {
    private static final String PRIORITIES = """
        [queue.">"]
        priorities = true
        [topic.">"]
        priorities = true
        """;

    @Test
    @DiffersFromActiveMq("keeps the two kinds in separate lists")
    void backlogOfPersistentAndNonPersistentKeepsPublishOrder() throws Exception {
        register(topic, "audit");
        Client publisher = connect();
        for (int number = 1; number < 20; number += 2) {
            publisher.sendNonPersistent(topic, String.valueOf(number));
            publisher.send(topic, String.valueOf(number + 1));
        }

        receivesOnly(connectAs(clientId).durable(topic, "audit"), numbers(1, 20));
    }

    @Test
    @DiffersFromActiveMq("delivers one topic after another")
    void wildcardBacklogKeepsPublishOrderAcrossTopicsAndCrashes() throws Exception {
        useOwnBroker();
        register(topic("*"), "audit");
        Client publisher = connect();
        for (int number = 1; number <= 30; number++) {
            publisher.send(topic("part" + number % 3), String.valueOf(number));
        }
        try (Client client = connectAs(clientId)) {
            receives(client.durable(topic("*"), "audit"), numbers(1, 10));
        }
        broker().crashAndRestart();

        receivesOnly(connectAs(clientId).durable(topic("*"), "audit"), numbers(11, 30));
    }

    @Test
    void priorityChangesNoOrderByDefault() throws Exception {
        sendMixedPriorities(queue);

        receivesOnly(connect().consumer(queue), "low", "usual 1", "high 1", "usual 2", "high 2");
    }

    @Test
    @RestanteOnly("the priorities setting")
    void higherPriorityGoesFirstWhereTurnedOn() throws Exception {
        useOwnBroker(PRIORITIES);
        register(topic, "audit");
        sendMixedPriorities(queue);
        sendMixedPriorities(topic);
        broker().crashAndRestart();

        List<String> order = List.of("high 1", "high 2", "usual 1", "usual 2", "low");
        Client client = connectAs(clientId);
        receivesOnly(client.consumer(queue), order);
        receivesOnly(client.durable(topic, "audit"), order);
    }

    @Test
    @RestanteOnly("the priorities setting")
    void urgentMessageOvertakesABacklogThatIsBeingRead() throws Exception {
        useOwnBroker(PRIORITIES);
        Client client = connect("jms.prefetchPolicy.all=0");
        client.send(queue, numbers(1, 3));
        MessageConsumer consumer = client.consumer(queue);
        receives(consumer, "1");
        client.sendWithPriority(queue, "urgent", 9);

        receivesOnly(consumer, "urgent", "2", "3");
    }

    private void sendMixedPriorities(Destination target) throws Exception {
        Client client = connect();
        client.sendWithPriority(target, "low", 0);
        client.sendWithPriority(target, "usual 1", 4);
        client.sendWithPriority(target, "high 1", 9);
        client.sendWithPriority(target, "usual 2", 4);
        client.sendWithPriority(target, "high 2", 9);
    }
}
