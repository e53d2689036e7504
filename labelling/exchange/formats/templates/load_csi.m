function data = load_csi(file, rows, calibrated)
% LOAD_CSI  Read one .h5 file of this dataset in MATLAB or GNU Octave.
%   data = load_csi('preview.h5')       all its samples
%   data = load_csi(file, 1:100)        some; counted from 1, where index.csv counts from 0
%   data = load_csi(file, [], true)     with the antennas' offsets removed, if the export has them
%
%   data.csi is complex single, samples x antennas x subcarriers. Lengths are in mm.
%   The splits are 0 for training, 1 for validation, 2 for test and 3 for the guard band; 255 if there is none.
%   data.evidence has a bit for each check that a label passed: 1 fresh CSI, 2 position, 4 geometry, 8 same room.
%   data.orientation is a quaternion (x, y, z, w), and data.walker_mm the tracked person. Both are NaN if unknown.
%   data.readback_deg is a turntable's angle. With several stations, data.antenna_station numbers each antenna's
%   from 0, data.missing_stations has bit n set where station n gave NaN, and data.stations_epoch,
%   stations_time_ns, stations_clock_ns and stations_seq are samples x stations.
  if exist('OCTAVE_VERSION', 'builtin')
    loaded = load('-hdf5', file);
    read = @(name) loaded.(name);
    stored = fieldnames(loaded);
  else
    read = @(name) h5read(file, ['/' name]);
    listing = h5info(file);
    stored = {listing.Datasets.Name};
  end
  raw = read('csi');  % HDF5's axes arrive reversed
  if nargin < 2 || isempty(rows)
    rows = 1:size(raw, 4);
  end
  data.csi = as_complex(raw(:, :, :, rows), [4 3 2 1]) * single(read('csi_scale'));
  if nargin > 2 && calibrated
    offset = read('antenna_offset');
    data.csi = data.csi ./ as_complex(offset(:, :, rows), [3 2 1]);
  end
  position = read('position_mm');
  data.position_mm = position(:, rows).';
  orientation = read('orientation');
  data.orientation = orientation(:, rows).';
  data.walker_mm = nan(numel(rows), 3);
  if any(strcmp(stored, 'walker_mm'))
    walker = read('walker_mm');
    data.walker_mm = walker(:, rows).';
  end
  names = {'sample_id', 'table', 'user', 'scenario', 'point', 'epoch', 'time_ns', 'uncertainty_mm', 'speed_mm_s', ...
           'flags', 'evidence', 'split_random', 'split_blocked', 'readback_deg', 'missing_stations'};
  for k = 1:numel(names)
    values = read(names{k});
    data.(names{k}) = reshape(values(rows), [], 1);
  end
  if any(strcmp(stored, 'antenna_station'))
    data.antenna_station = reshape(read('antenna_station'), [], 1);
    names = {'stations_epoch', 'stations_time_ns', 'stations_clock_ns', 'stations_seq'};
    for k = 1:numel(names)
      values = reshape(read(names{k}), [], size(raw, 4));
      data.(names{k}) = values(:, rows).';
    end
  end
  data.antenna_position_mm = read('antenna_position_mm').';
  data.frequency_hz = read('frequency_hz').';
end

function values = as_complex(parts, order)
  values = permute(complex(single(parts(1, :, :, :)), single(parts(2, :, :, :))), order);
end
