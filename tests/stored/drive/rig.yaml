version: 1
lidar:
  position: {x: 0.0, y: 0.0, z: 1.0}
  orientation: {w: 1.0, x: 0.0, y: 0.0, z: 0.0}
cameras:
  front:
    width: 48
    height: 32
    fx: 21.818181818181817
    fy: 21.818181818181817
    cx: 23.5
    cy: 15.5
    position: {x: 0.3, y: 0.0, z: 1.5}
    orientation: {w: 0.5, x: -0.5, y: 0.5, z: -0.5}
classes:
- floor
- wall
- vegetation
- name: pedestrian
  thing: true
- name: bin
  thing: true
grid:
  origin:
  - -3.2
  - -3.2
  - -0.2
  shape:
  - 16
  - 16
  - 4
  voxel_size: 0.4
