"""How replicas call each other.

A Serve handle costs milliseconds of CPU for each call and each streamed chunk, which is more than vLLM spends
on the request. So Serve places, scales and restarts the replicas, and requests travel on one TCP connection
between each pair, with everything that is ready at once sent in one write.
"""
