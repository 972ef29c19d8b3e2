# A camera and ResNet-18 in two containers, which share one volume and nothing else.
#
#   examples/classify/run.sh    # once, to fetch the model and the photos
#   PLATFORM=jetpack6 docker compose -f docker/compose.yaml up --build
#
# With no GPU, set RUNTIME=runc.
name: zerolane

x-stage: &stage
  image: zerolane:${PLATFORM:-x86}
  pull_policy: never
  runtime: ${RUNTIME:-nvidia}
  # A Jetson's GPU belongs to the host's groups video and render.
  group_add: ["${VIDEO_GID:-44}", "${RENDER_GID:-104}"]
  network_mode: none
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - sockets:/run/zerolane
    - ../examples/classify/data:/data:ro

services:
  camera:
    <<: *stage
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        PLATFORM: ${PLATFORM:-x86}
    command: [pub, "camera/front?qos=sensor", --rate, "2", --image, /data/coffee.png, /data/cat.png]

  inference:
    <<: *stage
    depends_on: [camera]
    command: [infer, camera/front, --model, /data/resnet18.onnx, --labels, /data/labels.txt, --top, "1"]

volumes:
  sockets:
