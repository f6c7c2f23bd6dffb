"""What the gateway, which starts Envoy, and the proxy service, which steers it, must agree on."""
