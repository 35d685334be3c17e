"""Read traces from the query APIs of Jaeger, Tempo, Zipkin, Phoenix, Langfuse and MLflow."""
