exec redis-server --bind 127.0.0.1 --port "$ONCEWARD_SERVER_PORT" --dir "$ONCEWARD_SERVER_DIR" --save ""
