"""An MLServer runtime. An event is one string in a tensor, the least work for its validation."""

import orjson
from job import decide, relax_garbage_collection
from mlserver import MLModel
from mlserver.types import InferenceResponse, ResponseOutput


class Runtime(MLModel):
    async def load(self):
        relax_garbage_collection()
        return True

    async def predict(self, payload):
        decisions = decide(list(map(orjson.loads, payload.inputs[0].data.root)))
        data = [orjson.dumps(each).decode() for each in decisions]
        output = ResponseOutput(name="decision", shape=[len(data)], datatype="BYTES", data=data)
        return InferenceResponse(model_name=self.name, outputs=[output])
