# The best rate of a single-port adapter, by sysfs's hca_type, from NVIDIA's product briefs. Slower
# editions of each are sold, so a rate below this only warns.
MT4123: {product: ConnectX-6, gbps: {ib: 200, roce: 200}}
MT4129: {product: ConnectX-7, gbps: {ib: 400, roce: 400}}
MT4131: {product: ConnectX-8, gbps: {ib: 800, roce: 400}}
