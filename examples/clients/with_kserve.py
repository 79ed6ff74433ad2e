import asyncio
import sys

from kserve import InferenceGRPCClient, InferInput, InferRequest


async def main() -> None:
    async with InferenceGRPCClient(sys.argv[1]) as client:
        request = InferRequest("double", [InferInput("x", [1, 2], "FP32", [1.0, 2.0])])
        print((await client.infer(request)).outputs[0].as_numpy())


asyncio.run(main())
