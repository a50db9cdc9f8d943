voxcpm2-talker voices add low voxcpm2_talker/demo/low_voice.wav --consent yes
voxcpm2-talker voices list
voxcpm2-talker voices export low -o low.wav
voxcpm2-talker voices remove low
