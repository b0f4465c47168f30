"""Bytewax, with its own Kafka source. Recovery is off, so it keeps no offsets at all."""

import bytewax.operators as op
from bytewax.connectors.kafka import KafkaSource
from bytewax.dataflow import Dataflow
from bytewax.outputs import DynamicSink, StatelessSinkPartition
from bytewax.run import cli_main
from job import BATCH, CONSUMER, job, new_producer, produce, relax_garbage_collection, screen


class Writer(StatelessSinkPartition):
    """Lighter than KafkaSink, which needs an object for each message and polls after each."""

    def __init__(self):
        self.producer = new_producer()

    def write_batch(self, items):
        for keys, decisions in items:
            produce(self.producer, keys, decisions)
        self.producer.flush()


class Decisions(DynamicSink):
    def build(self, step_id, worker_index, worker_count):
        return Writer()


def screen_batch(messages):
    if messages:
        yield screen([each.key for each in messages], [each.value for each in messages])


flow = Dataflow("screen")
# The batch size is for each partition.
source = KafkaSource([job.brokers], [job.transactions], add_config=CONSUMER, batch_size=BATCH // 4)
decided = op.flat_map_batch("decide", op.input("read", flow, source), screen_batch)
op.output("write", decided, Decisions())
relax_garbage_collection()
cli_main(flow)
