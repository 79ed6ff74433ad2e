import sys

import numpy as np
from tritonclient import grpc, http

for protocol, address in ((http, sys.argv[1]), (grpc, sys.argv[2])):
    x = protocol.InferInput("x", [1, 2], "FP32")
    x.set_data_from_numpy(np.float32([[1, 2]]))
    with protocol.InferenceServerClient(address) as client:
        print(client.infer("double", [x]).as_numpy("output_0"))
